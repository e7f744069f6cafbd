#pragma once

// What a Hugging Face folder's tensors say about the model, beside or against its config.json.

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "data/weights/stored_tensor.h"
#include "models/hugging_face/names.h"

namespace plait {

struct UnwrappedTensors {
  StoredTensors tensors;
  std::string prefix;  // What stood before the model's own names, such as "module.".
};

// The folder's tensors, under the names that the model itself gave them. A state dict that was
// saved from a wrapper, such as DDP's, torch.compile's or a trainer's, has the wrapper's names in
// them too.
UnwrappedTensors open_unwrapped(const std::filesystem::path& folder, const HuggingFaceForm& names);

// Of two matrices of floats.
bool have_equal_values(const StoredTensor& first, const StoredTensor& second);

// Whether the tensors hold both an embedding and a head, with different values.
bool has_own_head(const StoredTensors& tensors, const HuggingFaceForm& names);

// Parameters whose output features lie in runs of stored tensors, which have a row for each.
class StoredRows {
 public:
  void add(const std::string& parameter, const StoredTensor& tensor,
           const std::vector<StoredRun>& runs);
  // For a tensor that has the part's shape.
  void add(const Parameter& parameter, const StoredTensor& tensor, const StoredPart& part);
  // A ParameterReader.
  void read(const Parameter& parameter, const Region& region, std::span<float> out) const;

 private:
  std::map<std::string, std::vector<std::pair<StoredTensor, StoredRun>>> sources_;
};

}  // namespace plait
