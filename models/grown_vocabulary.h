#pragma once

// Giving a pretrained model rows for the tokens that were added to its tokenizer afterwards.

#include <filesystem>
#include <vector>

#include "models/pretrained.h"

namespace plait {

// How many ids the tokenizer of these files has before its added tokens.
Index base_vocabulary_size(const std::vector<std::filesystem::path>& tokenizer_files);

// Like `open_weights`, for a `config` whose vocabulary may be larger than the pretrained model's.
// Each new token gets the mean of the old ones' weights, which leaves the predictions nearly as
// they were: its probability is at most 1 in the old vocabulary's size.
StoredWeights open_grown_weights(const Pretrained& pretrained, const Family& family,
                                 const ModelConfig& config,
                                 const std::vector<Parameter>& parameters);

}  // namespace plait
