#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/dtype.h"
#include "core/file.h"
#include "core/range.h"

namespace plait {

constexpr int max_tensor_dimensions = 8;

// A tensor in a file. Whoever makes one has checked that every element lies inside the file.
struct StoredTensor {
  std::shared_ptr<const InputFile> file;
  Index offset = 0;           // Of the first element, in bytes.
  std::string type_name;      // As the file spells it.
  std::optional<DType> type;  // Empty unless it is fp32, fp16 or bf16.
  std::vector<Index> shape;
  std::vector<Index> strides;  // In elements.
  Index bytes = 0;             // Known only in a safetensors file.
  // Of a quantized one: fills `out` with its elements from `first` on. It then stands for an fp32
  // tensor in a file of its own.
  std::function<void(Index first, std::span<float> out)> dequantize;

  // The same matrix with rows and columns swapped.
  StoredTensor transposed() const;
  // What it has at `index` of its first dimension.
  StoredTensor at(Index index) const;
  // Every `step`-th row of a matrix, from `first` on.
  StoredTensor rows_from(Index first, Index step) const;
  // Fills `out` row by row with a region of a matrix, or of a vector as one row.
  void read(const Region& region, std::span<float> out) const;
};

using StoredTensors = std::map<std::string, StoredTensor, std::less<>>;

// The number of elements. Empty if a size is negative, or if no file could hold so many.
std::optional<Index> element_count(std::span<const Index> shape);
// In elements, for a tensor without gaps. The shape must have an `element_count`.
std::vector<Index> row_major_strides(std::span<const Index> shape);

// "[768, 2304]".
std::string show_shape(std::span<const Index> shape);

// `folder`/`name`, for a name that the file `listed_in` gives. Refuses one that leads elsewhere.
std::filesystem::path file_inside(const std::filesystem::path& folder, std::string_view name,
                                  const std::filesystem::path& listed_in);

// Refuses the stub that a clone without Git LFS has in place of a large file.
void refuse_if_lfs_pointer(const InputFile& file);

}  // namespace plait
