#pragma once

// The places in a model that can take an adapter.

#include <optional>
#include <string>
#include <vector>

#include "core/lora.h"
#include "models/hugging_face/names.h"

namespace plait {

// As in PEFT, each of Transformers' linear layers is one. So a Llama's fused QKV weight has three,
// and GPT-2's has one.
struct AdapterSite {
  Adapter adapter;
  Parameter weight;
  std::string stored_module;    // "model.layers.0.self_attn.q_proj". Empty: Transformers lacks it.
  bool transposed = false;      // Transformers stores it as a Conv1D.
  std::vector<StoredRun> runs;  // The rows of B, in the order in which PEFT has them.

  // The path of the Linear.
  std::string module() const { return module_of(weight.name); }
  // Transformers then has a parameter, and not a module, as `stored_module`.
  bool is_of_experts() const { return weight.experts > 0; }
};

// What the names of a site's tensors start with in a PEFT folder that has the `adapted` sites. PEFT
// wraps a module of experts once for each of its parameters, the first innermost.
std::string peft_module(const AdapterSite& site, const std::vector<AdapterSite>& adapted);

// `adaptable` names some of the `parameters`.
std::vector<AdapterSite> adapter_sites(const HuggingFaceForm& form,
                                       const std::vector<Parameter>& parameters,
                                       const std::vector<std::string>& adaptable,
                                       int qkv_groups = standard_qkv_groups);

// Rows for `ids` in the embedding, and in the head if that is not tied to it.
std::vector<AddedRows> added_rows_for(Range ids, const HuggingFaceForm& form,
                                      const std::vector<Parameter>& parameters);

}  // namespace plait
