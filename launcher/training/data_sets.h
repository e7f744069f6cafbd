#pragma once

// Which files are meant where the config names a folder, or a data set on the hub.

#include "launcher/config/config.h"

namespace plait {

enum class DataUse {
  training,
  validation,  // Only `data.validation` counts.
  planning,    // Files are tokenized only if they start with prompts. Of a hub's split, only the
               // first is fetched.
};

// Whether an entry's path stands for a data set on the hub. It does not if its first folder
// exists, or if it reads as the name of a file.
bool is_on_hub(const std::filesystem::path& path);

// The data with each such entry's `split_files`, which are downloaded if need be. Unless
// `data.validation` is given, the training data's own validation splits become it.
DataConfig with_splits(DataConfig data, DataUse use, const KeyPlaces& keys,
                       const Reporter& reporter);

}  // namespace plait
