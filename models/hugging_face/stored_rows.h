#pragma once

#include <map>
#include <string>
#include <vector>

#include "data/weights/stored_tensor.h"
#include "models/hugging_face/names.h"

namespace plait {

// Parameters whose output features lie in runs of stored tensors, which have a row for each.
class StoredRows {
 public:
  void add(const std::string& parameter, const StoredTensor& tensor,
           const std::vector<StoredRun>& runs);
  // A ParameterReader.
  void read(const Parameter& parameter, const Region& region, std::span<float> out) const;

 private:
  std::map<std::string, std::vector<std::pair<StoredTensor, StoredRun>>> sources_;
};

}  // namespace plait
