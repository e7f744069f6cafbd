#pragma once

// Folders whose matrices are stored quantized: in bitsandbytes' 4 bits, in fp8 with a scale for
// each block, or in MXFP4. Their values are worked out as they are read.

#include "data/weights/stored_tensor.h"

namespace plait {

class JsonField;

// The `type_name` of a tensor from bitsandbytes. It has a row for each output, even in a family
// that otherwise stores its matrices transposed.
constexpr std::string_view bitsandbytes_type_name = "4 bits";

// Refuses a config.json's `quantization_config` unless it is of one of the three.
void require_known_quantization(const JsonField& quantization);

// Replaces each matrix's codes and scales by one fp32 tensor, under the name that it had before it
// was quantized. Refuses sizes that do not fit each other.
StoredTensors dequantized(StoredTensors tensors, const JsonField& quantization);

}  // namespace plait
