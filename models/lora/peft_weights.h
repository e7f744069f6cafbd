#pragma once

// Reading the tensors of a PEFT folder: adapters, trained rows, and weights that are saved whole.

#include "models/lora/stored_lora.h"

namespace plait {

// Changes the base's config into the adapted model's. PEFT may have resized the vocabulary. It also
// unties a head from the embedding if it adapts that, or saves either of them as a copy.
void fit_to_peft_folder(ModelConfig& config, const StoredLora& lora, const HuggingFaceForm& form);

// The tensors alone say which layers have adapters, so every way to choose layers is honoured.
AdapterWeights open_peft_adapters(const StoredLora& lora, const HuggingFaceForm& form,
                                  const std::vector<Parameter>& parameters,
                                  const std::vector<AdapterSite>& sites);

}  // namespace plait
