#include "parallel/ranks/mpi/sum.h"

#include <array>
#include <type_traits>

#include "core/error.h"

namespace plait {
namespace {

template <class Stored>
auto widen(Stored value) {
  if constexpr (std::is_same_v<Stored, std::uint16_t>) {
    return bf16_to_float(value);
  } else {
    return value;
  }
}

template <class Stored, class Wide>
Stored narrow(Wide value) {
  if constexpr (std::is_same_v<Stored, std::uint16_t>) {
    return float_to_bf16(value);
  } else {
    return value;
  }
}

// Sums `Width` elements, which the compiler keeps in vector registers.
template <class Stored, std::size_t Width>
void sum_block(std::span<const std::byte* const> terms, std::size_t first, Stored* out) {
  std::array<decltype(widen(Stored{})), Width> sums;
  const auto* term = reinterpret_cast<const Stored*>(terms.front()) + first;
  for (std::size_t i = 0; i < Width; ++i) sums[i] = widen(term[i]);
  for (const std::byte* next : terms.subspan(1)) {
    term = reinterpret_cast<const Stored*>(next) + first;
    for (std::size_t i = 0; i < Width; ++i) sums[i] += widen(term[i]);
  }
  for (std::size_t i = 0; i < Width; ++i) out[first + i] = narrow<Stored>(sums[i]);
}

template <class Stored>
void sum(std::span<const std::byte* const> terms, std::span<std::byte> bytes) {
  constexpr std::size_t width = 16;
  auto* const out = reinterpret_cast<Stored*>(bytes.data());
  const std::size_t count = bytes.size() / sizeof(Stored);
  std::size_t i = 0;
  for (; i + width <= count; i += width) sum_block<Stored, width>(terms, i, out);
  for (; i < count; ++i) sum_block<Stored, 1>(terms, i, out);
}

}  // namespace

void sum_in_order(DType type, std::span<const std::byte* const> terms, std::span<std::byte> out) {
  switch (type) {
    case DType::f32: return sum<float>(terms, out);
    case DType::bf16: return sum<std::uint16_t>(terms, out);
    case DType::f64: return sum<double>(terms, out);
    case DType::i64: return sum<std::uint64_t>(terms, out);  // Padding may overflow.
    default: fail("Ranks cannot add {} values.", name_of(type));
  }
}

}  // namespace plait
