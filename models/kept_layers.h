#pragma once

// Depth pruning: a model that is made of some of a stored model's blocks. Nothing is copied. The
// config is rewritten, and each weight is read under the number that its block has in the source.

#include <string>
#include <string_view>
#include <vector>

#include "core/parameter.h"
#include "plait/model_type.h"

namespace plait {

// Block i of the model is block kept[i] of its source. Empty: the model is its source.
using KeptLayers = std::vector<int>;

// The config in which each kept block has the settings that it had in `whole`. Refuses a block that
// `whole` lacks, and a setting that cannot follow its block. A refusal starts with `subject`.
ModelConfig cut_config(const ModelConfig& whole, const KeptLayers& kept, const ModelType& family,
                       std::string_view subject);

// With [0, 3], "blocks.1.mlp.up.weight" is the source's "blocks.3.mlp.up.weight".
Parameter in_source(Parameter parameter, const KeptLayers& kept);
// Each of the source's parameters once, however often its block is kept.
std::vector<Parameter> in_source(const std::vector<Parameter>& parameters, const KeptLayers& kept);
// Reads the model's parameters through a reader of the source's.
ParameterReader cut_reader(ParameterReader source, const KeptLayers& kept);

// The other way: the model's names for one of the source's. None if its block is dropped, and
// several if that is repeated. `stem` is what stands before a block's number.
std::vector<std::string> cut_names(const std::string& name, const KeptLayers& kept,
                                   std::string_view stem = "blocks.");
std::vector<std::string> cut_names(const std::vector<std::string>& names, const KeptLayers& kept);
ParameterTypes cut_types(const ParameterTypes& types, const KeptLayers& kept);

}  // namespace plait
