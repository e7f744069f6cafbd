#include "data/weights/stored_tensor.h"

#include <bit>
#include <cstring>

#include <fmt/ranges.h>

#include "core/error.h"
#include "core/mapped.h"

namespace plait {
namespace {

static_assert(std::endian::native == std::endian::little, "Weight files are little-endian.");

// Converts `count` elements that are `step` apart to floats that are `out_step` apart.
void decode(const std::byte* bytes, DType type, Index count, Index step, float* out,
            Index out_step) {
  const auto each = [&]<class Stored>(Stored stored, auto convert) {
    for (Index i = 0; i < count; ++i) {
      std::memcpy(&stored, bytes + i * step * sizeof(Stored), sizeof(Stored));
      out[i * out_step] = convert(stored);
    }
  };
  if (type == DType::f32) each(float{}, [](float value) { return value; });
  if (type == DType::f16) each(std::uint16_t{}, [](auto bits) { return f16_to_float(bits); });
  if (type == DType::bf16) each(std::uint16_t{}, [](auto bits) { return bf16_to_float(bits); });
}

// One axis of a region: its indices, and their distance in the file and in the output.
struct Axis {
  Range range;
  Index stride;
  Index out_stride;
};

}  // namespace

StoredTensor StoredTensor::transposed() const {
  StoredTensor swapped = *this;
  std::ranges::reverse(swapped.shape);
  std::ranges::reverse(swapped.strides);
  return swapped;
}

StoredTensor StoredTensor::at(Index index) const {
  StoredTensor inner = *this;
  inner.offset += index * strides[0] * size_of(type.value());
  inner.shape.erase(inner.shape.begin());
  inner.strides.erase(inner.strides.begin());
  return inner;
}

StoredTensor StoredTensor::rows_from(Index first, Index step) const {
  StoredTensor rows = *this;
  rows.offset = at(first).offset;
  rows.shape[0] = divide_up(shape[0] - first, step);
  rows.strides[0] *= step;
  return rows;
}

void StoredTensor::read(const Region& region, std::span<float> out) const {
  if (region.empty()) return;
  Axis outer{region.rows, shape.size() == 2 ? strides[0] : 0, region.columns.size()};
  Axis inner{region.columns, strides.back(), 1};
  // The file is read along the axis whose elements lie closest.
  if (outer.stride > 0 && (outer.stride < inner.stride || shape.back() == 1))
    std::swap(outer, inner);

  // Lines are read together only where nothing lies between them. Tiles of them stay in the cache
  // while they are transposed.
  constexpr Index tile = 64;
  constexpr Index buffer_elements = Index{1} << 18;
  const Index width = size_of(*type);
  const Index piece = std::max<Index>(1, buffer_elements / std::max<Index>(1, inner.stride));
  std::vector<std::byte> bytes;
  std::vector<float> floats;
  for (Index start = 0; start < inner.range.size(); start += piece) {
    const Index count = std::min(piece, inner.range.size() - start);
    const Index line = (count - 1) * inner.stride + 1;
    const Index lines_at_once = std::max<Index>(1, buffer_elements / line);
    for (Index first = 0; first < outer.range.size(); first += lines_at_once) {
      const Index lines = std::min(lines_at_once, outer.range.size() - first);
      const Index per_read = outer.stride == line ? lines : 1;
      bytes.resize(lines * line * width);
      for (Index i = 0; i < lines; i += per_read) {
        const Index element = (outer.range.begin + first + i) * outer.stride +
                              (inner.range.begin + start) * inner.stride;
        const auto part = std::span(bytes).subspan(i * line * width, per_read * line * width);
        if (!dequantize) {
          file->read(offset + element * width, part);
          continue;
        }
        floats.resize(per_read * line);
        dequantize(offset / width + element, floats);
        encode_floats(floats, DType::f32, part);
      }
      const Index run = inner.out_stride == 1 ? count : tile;
      for (Index j = 0; j < count; j += run) {
        for (Index i = 0; i < lines; ++i) {
          decode(&bytes[(i * line + j * inner.stride) * width], *type, std::min(run, count - j),
                 inner.stride,
                 &out[(first + i) * outer.out_stride + (start + j) * inner.out_stride],
                 inner.out_stride);
        }
      }
    }
  }
}

std::vector<Index> row_major_strides(std::span<const Index> shape) {
  return tabulated(shape.size(),
                   [&](std::size_t axis) { return *element_count(shape.subspan(axis + 1)); });
}

std::optional<Index> element_count(std::span<const Index> shape) {
  constexpr Index limit = Index{1} << 56;
  Index count = 1;
  for (const Index size : shape) {
    if (size < 0 || size > limit / count) return std::nullopt;
    count *= std::max<Index>(size, 1);
  }
  return std::ranges::count(shape, 0) > 0 ? 0 : count;
}

std::string show_shape(std::span<const Index> shape) {
  return fmt::format("[{}]", fmt::join(shape, ", "));
}

std::filesystem::path file_inside(const std::filesystem::path& folder, std::string_view name,
                                  const std::filesystem::path& listed_in) {
  using namespace std::string_view_literals;
  if (name.empty() || name == "." || name == ".." || name.find_first_of("/\0"sv) != name.npos) {
    refuse("{}: names the file \"{:.200}\", which is not directly inside its folder.",
           listed_in.string(), name);
  }
  return folder / name;
}

void refuse_if_lfs_pointer(const InputFile& file) {
  if (file.read(0, std::min<Index>(file.size(), 64)).starts_with("version https://git-lfs")) {
    refuse("{}: is a Git LFS pointer, not the weights. Run `git lfs pull` in its folder.",
           file.path().string());
  }
}

}  // namespace plait
