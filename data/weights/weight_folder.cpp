#include "data/weights/weight_folder.h"

#include "core/error.h"
#include "data/json_fields.h"
#include "data/weights/quantized.h"
#include "data/weights/safetensors.h"
#include "data/weights/torch_file.h"

namespace plait {
namespace {

using Opener = StoredTensors (*)(const std::filesystem::path&);

StoredTensors open_shards(const std::filesystem::path& index_path, Opener open) {
  const Json index = read_json(index_path, max_safetensors_header_bytes);
  std::map<std::string, StoredTensors> shards;
  StoredTensors tensors;
  for (const auto& [name, file] : JsonField(index, index_path.string())["weight_map"].members()) {
    const auto path = file_inside(index_path.parent_path(), file.text(), index_path);
    const auto [shard, is_new] = shards.try_emplace(file.text());
    if (is_new) shard->second = open(path);
    if (!tensors.insert(shard->second.extract(name)).inserted) {
      refuse("{}: lacks {:.200}, which {} says it has. Fetch both again.", path.string(), name,
             index_path.filename().string());
    }
  }
  return tensors;
}

StoredTensors open_files(const std::filesystem::path& folder) {
  for (const std::string_view name : weight_file_names) {
    const Opener open = name.ends_with(".safetensors") ? open_safetensors : open_torch_file;
    if (exists(folder / name)) return open(folder / name);
    if (const auto index = folder / index_of(name); exists(index)) return open_shards(index, open);
  }
  refuse(
      "{}: has no weights. It needs model.safetensors, pytorch_model.bin or an index of shards. To "
      "train its config.json from fresh weights, name it as model.architecture.",
      folder.string());
}

}  // namespace

bool has_weight_files(const std::filesystem::path& folder) {
  return std::ranges::any_of(weight_file_names, [&](std::string_view name) {
    return is_there(folder / name) || is_there(folder / index_of(name));
  });
}

StoredTensors open_weight_folder(const std::filesystem::path& folder) {
  StoredTensors tensors = open_files(folder);
  const std::filesystem::path path = folder / "config.json";
  const auto is_of_floats = [](const auto& entry) { return entry.second.type.has_value(); };
  if (std::ranges::all_of(tensors, is_of_floats) || !is_there(path)) return tensors;
  const Json config = read_json(path);
  const JsonField quantization = JsonField(config, path.string())["quantization_config"];
  return quantization ? dequantized(std::move(tensors), quantization) : tensors;
}

}  // namespace plait
