#pragma once

// The two members of a tokenizer.json that prepare a text for merging. Each may be null.

#include "data/json.h"
#include "data/tokenizer/spec.h"

namespace plait {

void read_normalizer(const Json& normalizer, TokenizerSpec& spec);
void read_pre_tokenizer(const Json& pre_tokenizer, TokenizerSpec& spec);

}  // namespace plait
