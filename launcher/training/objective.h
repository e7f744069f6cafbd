#pragma once

#include <optional>
#include <string_view>

#include "data/dataset/masking.h"
#include "launcher/config/config.h"
#include "launcher/model/model.h"

namespace plait {

// How the model's objective masks the samples of the config key `data_key`, if it does. Refuses an
// objective that the model or its tokenizer cannot serve.
std::optional<Masking> masking_of(const DataSpec& spec, const Model& model,
                                  std::string_view data_key);

}  // namespace plait
