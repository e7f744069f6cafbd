#include "data/weights/quantized.h"

#include <cmath>

#include "core/error.h"
#include "core/mapped.h"
#include "data/json_fields.h"

namespace plait {
namespace {

constexpr Index max_state_bytes = 1 << 16;
constexpr Index max_block = Index{1} << 56;

// Reads a range of a tensor's elements as floats.
using Numbers = std::function<std::vector<float>(Range)>;

// Each element is a level, which its code names, times the scale of its block.
struct BlockScaled {
  StoredTensor codes;
  std::vector<float> levels;  // 256 for a byte, or 16 for half of one.
  bool starts_with_high_bits = false;
  Index rows = 1;  // Of each matrix in a stack.
  Index columns = 1;
  Index block_rows = 1;
  Index block_columns = 1;
  Numbers scales;

  Index codes_per_byte() const { return levels.size() == 16 ? 2 : 1; }
  Index scale_of(Index element) const {
    const Index row = element / columns;
    const Index block_row = row / rows * divide_up(rows, block_rows) + row % rows / block_rows;
    return block_row * divide_up(columns, block_columns) + element % columns / block_columns;
  }

  void operator()(Index first, std::span<float> out) const {
    const Index end = first + std::ssize(out);
    const Index first_byte = first / codes_per_byte();
    const std::string bytes =
        codes.file->read(codes.offset + first_byte, divide_up(end, codes_per_byte()) - first_byte);
    const bool is_packed = codes_per_byte() == 2;
    const auto code = [&](Index i) -> unsigned {
      const auto byte = static_cast<std::uint8_t>(bytes[(is_packed ? i / 2 : i) - first_byte]);
      if (!is_packed) return byte;
      return (i % 2 == 0) == starts_with_high_bits ? byte >> 4 : byte & 15;
    };
    for (Index i = first; i < end;) {
      const Index row_end = std::min(end, round_up(i + 1, columns));
      for (const float scale : scales({scale_of(i), scale_of(row_end - 1) + 1})) {
        const Index block_end = std::min(row_end, i + block_columns - i % columns % block_columns);
        for (; i < block_end; ++i) out[i - first] = levels[code(i)] * scale;
      }
    }
  }
};

// Takes the tensors of one quantized matrix out of a folder's.
class Parts {
 public:
  Parts(StoredTensors& tensors, std::string name, const StoredTensor& any)
      : tensors_(tensors), name_(std::move(name)), file_(any.file->path().string()) {}

  StoredTensor take(std::string_view ending) {
    auto entry = tensors_.extract(name_ + std::string(ending));
    if (!entry) refuse("{}: lacks {:.200}{}. Fetch the model again.", file_, name_, ending);
    return std::move(entry.mapped());
  }

  void require(bool fits) const {
    if (fits) return;
    refuse("{}: the codes and scales of {:.200} do not fit each other. Fetch the model again.",
           file_, name_);
  }

  // Takes the tensor with that ending, which must have `count` elements. If they are bytes, each is
  // an index into `levels`.
  Numbers numbers(std::string_view ending, Index count, std::vector<float> levels = {}) {
    StoredTensor x = take(ending);
    require(!x.dequantize && x.bytes == count * (x.type ? size_of(*x.type) : 1));
    if (!x.type) {
      require(levels.size() == 256 && (x.type_name == "U8" || x.type_name == "F8_E8M0"));
      return [x, levels = std::move(levels)](Range range) {
        return mapped(x.file->read(x.offset + range.begin, range.size()),
                      [&](char code) { return levels[static_cast<std::uint8_t>(code)]; });
      };
    }
    x.shape = {count};
    x.strides = {1};
    return [x](Range range) {
      std::vector<float> values(range.size());
      x.read({{0, 1}, range}, values);
      return values;
    };
  }

  // The count of a matrix's or a stack's elements.
  Index size_of_shape(const std::vector<Index>& shape) const {
    require((shape.size() == 2 || shape.size() == 3) && element_count(shape) > 0);
    return *element_count(shape);
  }

  StoredTensor& put(const BlockScaled& format, const std::vector<Index>& shape) {
    const StoredTensor& codes = format.codes;
    require(!codes.dequantize &&
            codes.bytes == divide_up(size_of_shape(shape), format.codes_per_byte()));
    StoredTensor tensor{.file = codes.file,
                        .type_name = codes.type_name,
                        .type = DType::f32,
                        .shape = shape,
                        .strides = row_major_strides(shape),
                        .dequantize = format};
    return tensors_[name_] = std::move(tensor);
  }

  const std::string& file() const { return file_; }

 private:
  StoredTensors& tensors_;
  std::string name_;
  std::string file_;
};

// A scale of one byte is e8m0: an exponent alone.
std::vector<float> powers_of_two() {
  return tabulated(256, [](int code) { return code == 255 ? NAN : std::ldexp(1.0F, code - 127); });
}

Index block_size(const JsonField& size) {
  if (size.count(max_block) == 0) size.refuse_as_not("at least 1");
  return size.count();
}

// Its scales may be quantized in turn, to a byte.
void add_bitsandbytes(Parts parts, std::string_view state_ending) {
  const StoredTensor text = parts.take(state_ending);
  parts.require(text.bytes <= max_state_bytes);
  const Json json = parse_json(text.file->read(text.offset, text.bytes), parts.file());
  const JsonField state(json, parts.file(), "quant_state");
  const std::vector<Index> shape = state["shape"].counts(max_tensor_dimensions);
  BlockScaled format{.codes = parts.take(""),
                     .levels = parts.numbers(".quant_map", 16)({0, 16}),
                     .starts_with_high_bits = true,
                     .columns = parts.size_of_shape(shape),
                     .block_columns = block_size(state["blocksize"])};
  const Index blocks = divide_up(format.columns, format.block_columns);
  if (!state["nested_blocksize"]) {
    format.scales = parts.numbers(".absmax", blocks);
  } else {
    const Index size = block_size(state["nested_blocksize"]);
    format.scales =
        [size, offset = static_cast<float>(state["nested_offset"].number()),
         inner =
             parts.numbers(".absmax", blocks, parts.numbers(".nested_quant_map", 256)({0, 256})),
         outer = parts.numbers(".nested_absmax", divide_up(blocks, size))](Range range) {
          std::vector<float> scales = inner(range);
          const std::vector<float> theirs = outer({range.begin / size, divide_up(range.end, size)});
          for (Index i = range.begin; i < range.end; ++i) {
            float& scale = scales[i - range.begin];
            scale = scale * theirs[i / size - range.begin / size] + offset;
          }
          return scales;
        };
  }
  parts.put(format, shape).type_name = bitsandbytes_type_name;
}

// Without a size for the blocks, a matrix has one scale.
void add_fp8(Parts parts, const JsonField& block) {
  BlockScaled format{parts.take(""), tabulated(256, fp8_to_float)};
  const std::vector<Index> shape = format.codes.shape;
  const Index size = parts.size_of_shape(shape);
  format.block_rows = format.rows = shape.end()[-2];
  format.block_columns = format.columns = shape.back();
  if (block) {
    if (block.items().size() != 2) block.refuse_as_not("two sizes");
    format.block_rows = block_size(block.items()[0]);
    format.block_columns = block_size(block.items()[1]);
  }
  parts.require(format.codes.type_name == "F8_E4M3");
  format.scales = parts.numbers("_scale_inv", format.scale_of(size - 1) + 1, powers_of_two());
  parts.put(format, shape);
}

// Codes are e2m1, and each 32 along a row share a scale. The codes' last `row_axes` axes are
// flattened into one row.
StoredTensor& add_mxfp4(Parts& parts, std::string_view codes, std::string_view scales,
                        int row_axes) {
  BlockScaled format{.codes = parts.take(codes),
                     .levels = {0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6},
                     .block_columns = 32};
  std::vector<Index> shape = format.codes.shape;
  parts.require(std::ssize(shape) > row_axes);
  format.columns = 2 * element_count(std::span(shape).last(row_axes)).value_or(0);
  shape.resize(shape.size() - row_axes);
  shape.push_back(format.columns);
  format.scales =
      parts.numbers(scales, format.scale_of(parts.size_of_shape(shape) - 1) + 1, powers_of_two());
  return parts.put(format, shape);
}

}  // namespace

void require_known_quantization(const JsonField& quantization) {
  const auto is = [&](const char* key, const Json& value) {
    return quantization[key].json() == value;
  };
  const bool is_4_bits = is("load_in_4bit", true) || is("_load_in_4bit", true);
  const bool is_packed_mxfp4 = is("quant_method", "compressed-tensors") &&
                               is("format", "mxfp4-pack-quantized") &&
                               quantization["transform_config"].json().empty() &&
                               quantization["sparsity_config"].json().empty();
  if (is_4_bits || is_packed_mxfp4 || is("quant_method", "fp8") || is("quant_method", "mxfp4"))
    return;
  refuse(
      "{} has the quant_method {:.60}, in a form that Plait does not read. Use the model's 16-bit "
      "weights, or those in bitsandbytes' 4 bits, block fp8 or MXFP4.",
      quantization.place(), json_text(quantization["quant_method"].json()));
}

StoredTensors dequantized(StoredTensors tensors, const JsonField& quantization) {
  require_known_quantization(quantization);
  for (const auto& [full_name, tensor] : StoredTensors(tensors)) {
    const auto parts_if = [&, &name = full_name, &any = tensor](std::string_view ending) {
      return name.ends_with(ending) ? std::make_optional<Parts>(
                                          tensors, name.substr(0, name.size() - ending.size()), any)
                                    : std::nullopt;
    };
    for (const char* state : {".quant_state.bitsandbytes__nf4", ".quant_state.bitsandbytes__fp4"}) {
      if (auto parts = parts_if(state)) add_bitsandbytes(*parts, state);
    }
    if (auto parts = parts_if("_scale_inv")) add_fp8(*parts, quantization["weight_block_size"]);
    if (auto parts = parts_if("_packed")) add_mxfp4(*parts, "_packed", "_scale", 1);
    if (auto parts = parts_if("_blocks")) {
      // Unquantized, these experts are stored as [experts, inputs, outputs], so the last two axes
      // swap.
      StoredTensor& stack = add_mxfp4(*parts, "_blocks", "_scales", 2);
      std::swap(stack.shape.end()[-2], stack.shape.back());
      std::swap(stack.strides.end()[-2], stack.strides.back());
    }
  }
  return tensors;
}

}  // namespace plait
