#pragma once

// The families that a program knows.

#include <string_view>
#include <vector>

#include "plait/model_type.h"

namespace plait {

// Every family of plait/decoder.h.
std::vector<ModelType> built_in_families();

// Adds a user's, with its `base` filled in. Refuses one whose tables contradict themselves.
void add_family(std::vector<ModelType>& families, ModelType family);

// The family with exactly this name. A refusal starts with `subject`: "run.yaml:3: model.type".
const ModelType& find_family(const std::vector<ModelType>& families, std::string_view name,
                             std::string_view subject = "model.type");

// The family that a Hugging Face folder of this `model_type` holds, or null. Of several, it is the
// first with that `architecture`, or else the first.
const ModelType* family_stored_as(const std::vector<ModelType>& families,
                                  std::string_view model_type, std::string_view architecture = {});

// Whether `ancestor` is the family's base, or its base's, and so on.
bool is_variation_of(const ModelType& family, std::string_view ancestor,
                     const std::vector<ModelType>& families);

// `family.build(config)`, with its refusal as an InputError.
Module build_module(const ModelType& family, const ModelConfig& config);

}  // namespace plait
