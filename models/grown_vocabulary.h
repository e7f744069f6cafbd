#pragma once

// Giving a pretrained model rows for the tokens that were added to its tokenizer afterwards.

#include <filesystem>
#include <vector>

#include "core/parameter.h"

namespace plait {

// How many ids the tokenizer of these files has before its added tokens.
Index base_vocabulary_size(const std::vector<std::filesystem::path>& tokenizer_files);

// Lets the parameters in `stored`, which `read` has in those shapes, be read with more output
// features. Each new token gets the mean of the old ones' weights, which leaves the predictions
// nearly as they were: its probability is at most 1 / the old vocabulary's size.
ParameterReader with_grown_rows(ParameterReader read, const std::vector<Parameter>& stored);

}  // namespace plait
