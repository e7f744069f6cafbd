#pragma once

#include <filesystem>

#include "data/dataset/corpus.h"
#include "data/dataset/token_file.h"

namespace plait {

// The tokens of a file of text or records, from the cache. They are put there first if anything
// that decides them is new or has changed, or if the cache's copy is damaged.
TokenFile open_through_cache(const std::filesystem::path& path, DataFormat format,
                             const CorpusOptions& options);

}  // namespace plait
