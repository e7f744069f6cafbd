#include "data/weights/safetensors.h"

#include <array>
#include <memory>

#include "core/error.h"
#include "data/json.h"
#include "data/json_fields.h"

namespace plait {
namespace {

constexpr Index length_bytes = 8;
constexpr std::array<std::pair<DType, std::string_view>, 3> type_names{
    {{DType::f32, "F32"}, {DType::f16, "F16"}, {DType::bf16, "BF16"}}};

std::string read_header(const InputFile& file) {
  const auto length = file.read_value<std::uint64_t>(0);
  if (length > max_safetensors_header_bytes) {
    refuse_if_lfs_pointer(file);
    refuse("{}: is not a safetensors file: its header would have {} bytes, and the limit is {}.",
           file.path().string(), length, max_safetensors_header_bytes);
  }
  return file.read(length_bytes, static_cast<Index>(length));
}

}  // namespace

StoredTensors open_safetensors(const std::filesystem::path& path) {
  const auto file = std::make_shared<const InputFile>(path);
  const std::string header_text = read_header(*file);
  const Index data_start = length_bytes + std::ssize(header_text);
  const Json header = parse_json(header_text, path.string());

  StoredTensors tensors;
  std::vector<std::pair<Index, Index>> extents;
  for (const auto& [name, entry] : JsonField(header, path.string()).members()) {
    if (name == "__metadata__") continue;
    StoredTensor tensor{.file = file,
                        .type_name = entry["dtype"].text(),
                        .shape = entry["shape"].counts(max_tensor_dimensions)};
    const Range bytes = entry["data_offsets"].range();
    if (bytes.end > file->size() - data_start) {
      refuse("{}: is cut short: {:.200} ends at byte {}, but the file has {}. Fetch it again.",
             path.string(), name, data_start + bytes.end, file->size());
    }
    for (const auto& [type, type_name] : type_names) {
      if (type_name == tensor.type_name) tensor.type = type;
    }
    const std::optional<Index> count = element_count(tensor.shape);
    if (!count || (tensor.type && *count * size_of(*tensor.type) != bytes.size())) {
      refuse("{}: is damaged: {:.200} has {} bytes, which is wrong for {} {}.", path.string(), name,
             bytes.size(), tensor.type_name, show_shape(tensor.shape));
    }
    tensor.strides = row_major_strides(tensor.shape);
    tensor.offset = data_start + bytes.begin;
    tensor.bytes = bytes.size();
    tensors.emplace(name, std::move(tensor));
    extents.emplace_back(bytes.begin, bytes.end);
  }
  std::ranges::sort(extents);
  const auto overlap =
      std::ranges::adjacent_find(extents, [](auto a, auto b) { return b.first < a.second; });
  if (overlap != extents.end()) {
    refuse("{}: is damaged: two tensors share byte {}.", path.string(),
           data_start + overlap[1].first);
  }
  return tensors;
}

SafetensorsWriter::SafetensorsWriter(const std::filesystem::path& path, std::vector<Entry> entries)
    : file_(path), entries_(std::move(entries)) {
  Json header = {{"__metadata__", {{"format", "pt"}}}};  // Transformers insists on this.
  Index offset = 0;
  for (const Entry& entry : entries_) {
    const Index end = offset + *element_count(entry.shape) * size_of(entry.type);
    const auto type = std::ranges::find(type_names, entry.type, [](auto t) { return t.first; });
    header[entry.name] = {
        {"dtype", type->second}, {"shape", entry.shape}, {"data_offsets", {offset, end}}};
    offset = end;
  }
  std::string text = header.dump();
  text.resize(round_up(std::ssize(text), length_bytes), ' ');
  const std::uint64_t length = text.size();
  file_.append(std::as_bytes(std::span(&length, 1)));
  file_.append(text);
}

void SafetensorsWriter::append(std::span<const float> values) {
  if (lacking_ == 0) lacking_ = *element_count(entries_.at(started_++).shape);
  const Entry& entry = entries_[started_ - 1];
  if (std::ssize(values) > lacking_) fail("{} was given too many values.", entry.name);
  lacking_ -= std::ssize(values);
  bytes_.resize(values.size() * size_of(entry.type));
  encode_floats(values, entry.type, bytes_);
  file_.append(bytes_);
}

void SafetensorsWriter::commit() {
  if (lacking_ > 0 || started_ < entries_.size()) fail("A safetensors file was left unfinished.");
  file_.commit();
}

}  // namespace plait
