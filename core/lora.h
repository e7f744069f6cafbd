#pragma once

// LoRA (Hu et al., 2021): a frozen Linear's output gains scale * B A dropout(x), where the trained
// matrices A [rank, inputs] and B [outputs, rank] are small.

#include <map>
#include <string>
#include <vector>

#include "core/parameter.h"

namespace plait {

struct Adapter {
  std::string name;    // "blocks.0.attention.qkv.lora.q". Its parameters end in ".a" and ".b".
  std::string weight;  // The Linear's, or a stack of experts.
  Range features;      // The outputs that it adds to: one part of the weight, or all.

  std::string a_name() const { return name + ".a"; }
  std::string b_name() const { return name + ".b"; }
  bool operator==(const Adapter&) const = default;
};

// The rows of a frozen embedding or head that stand for added tokens. They are trained as one small
// parameter, which starts at zero and is added to them.
struct AddedRows {
  Parameter table;
  Range rows;

  Parameter parameter() const;  // "tokens.added_rows": [rows, features].
};

// A parameter that is stored with the adapters, in place of the base's.
struct OwnWeight {
  std::string name;
  bool is_trained = true;
};

struct Lora {
  int rank = 0;
  float scale = 1;
  float dropout = 0;
  std::vector<Adapter> adapters;  // None: LoRA is off.
  std::vector<AddedRows> added_rows = {};
  std::vector<OwnWeight> own_weights = {};
  // The matrices of the base that are held in nf4, by name. Without adapters too.
  std::map<std::string, StoredOrder> quantized = {};
};

// Whether it is an A, a B or added rows, which no model has without LoRA.
bool is_adapter_parameter(const std::string& name);

// A starts uniform within 1 / sqrt(inputs), and B at zero. For a stack of experts, both are stacks.
Parameter a_of(const Adapter& adapter, const Parameter& weight, int rank);
// It has those of the weight's parts that it adds to.
Parameter b_of(const Adapter& adapter, const Parameter& weight, int rank);

}  // namespace plait
