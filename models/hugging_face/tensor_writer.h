#pragma once

// Writing parameters as the tensors that Transformers has for them.

#include <filesystem>
#include <functional>
#include <span>

#include "data/weights/safetensors.h"
#include "models/hugging_face/names.h"

namespace plait {

// A tensor that is yet to be written.
struct PlannedTensor {
  SafetensorsWriter::Entry entry;
  std::function<void(SafetensorsWriter&)> write;  // Appends all its values.

  Index bytes() const { return *element_count(entry.shape) * size_of(entry.type); }
};

// `read` must outlive the result.
PlannedTensor plan_tensor(const Parameter& parameter, const StoredPart& part, DType type,
                          const ParameterReader& read);
// A tensor of floats, as it is.
PlannedTensor plan_copy(const std::string& name, const StoredTensor& tensor);

void write_tensors(std::span<const PlannedTensor> tensors, const std::filesystem::path& file);

}  // namespace plait
