#include "core/dtype.h"

#include <algorithm>
#include <cstring>

namespace plait {

void encode_floats(std::span<const float> values, DType type, std::span<std::byte> out) {
  if (type == DType::f32) {
    // GCC 12's std::ranges::copy would go byte by byte.
    std::copy_n(std::as_bytes(values).data(), values.size_bytes(), out.data());
    return;
  }
  for (std::size_t i = 0; i < values.size(); ++i) {
    const std::uint16_t bits =
        type == DType::f16 ? float_to_f16(values[i]) : float_to_bf16(values[i]);
    std::memcpy(&out[i * sizeof bits], &bits, sizeof bits);
  }
}

void decode_floats(std::span<const std::byte> bytes, DType type, std::span<float> out) {
  if (type == DType::f32) {
    std::copy_n(bytes.data(), out.size_bytes(), std::as_writable_bytes(out).data());
    return;
  }
  for (std::size_t i = 0; i < out.size(); ++i) {
    std::uint16_t bits = 0;
    std::memcpy(&bits, &bytes[i * sizeof bits], sizeof bits);
    out[i] = type == DType::f16 ? f16_to_float(bits) : bf16_to_float(bits);
  }
}

}  // namespace plait
