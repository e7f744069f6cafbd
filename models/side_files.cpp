#include "models/side_files.h"

#include <algorithm>
#include <array>
#include <functional>
#include <utility>

#include "core/file.h"
#include "data/json.h"
#include "data/tokenizer/load.h"
#include "data/tokenizer/tokenizer_class.h"
#include "data/weights/checkpoint.h"

namespace plait {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view source_folder = "source/";
constexpr std::string_view templates_folder = "additional_chat_templates/";
constexpr std::string_view generic_class = "PreTrainedTokenizerFast";
// Apart from the tokenizer's, a larger file is weights or data in a form that is not listed below.
constexpr Index max_other_file_bytes = Index{32} << 20;

bool is_tokenizer_file(std::string_view name) {
  return std::ranges::count(tokenizer_file_names, name) > 0 || name.starts_with(templates_folder);
}

bool is_read_by_plait(std::string_view name) {
  return is_tokenizer_file(name) || name == generation_config_name;
}

// Training outdates weights in any format, their indexes, and the state of an earlier trainer.
bool is_outdated(std::string_view name) {
  constexpr std::array endings = {".safetensors", ".bin",  ".pt",     ".pth",       ".ckpt",
                                  ".h5",          ".gguf", ".onnx",   ".msgpack",   ".onnx_data",
                                  ".ot",          ".npz",  ".tflite", ".index.json"};
  return name == "adapter_config.json" || name == "trainer_state.json" ||
         std::ranges::any_of(endings, [&](const char* ending) { return name.ends_with(ending); });
}

// The regular files directly in `folder`/`inner`, as paths within `folder`.
std::vector<std::string> files_in(const fs::path& folder, std::string_view inner = "") {
  std::vector<std::string> names;
  std::error_code none;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder / inner, none)) {
    const std::string name = entry.path().filename();
    if (entry.is_regular_file(none) && !name.starts_with('.'))
      names.push_back(std::string(inner) + name);
  }
  std::ranges::sort(names);
  return names;
}

std::string bytes_of(const fs::path& path) {
  if (path.string().ends_with("config.json")) return read_text(path, max_json_bytes);
  const InputFile file(path);
  return file.read(0, file.size());
}

// Each file of that name, in any folder. One that `change` leaves as it is keeps its bytes.
void edit(SideFiles& files, std::string_view name, const std::function<void(Json&)>& change) {
  for (auto& [path, bytes] : files) {
    if (fs::path(path).filename() != name) continue;
    const Json before = parse_json(bytes, path);
    Json after = before;
    if (after.is_object()) change(after);
    if (after != before) bytes = json_text(after, 2) + '\n';
  }
}

Json key_of(const SideFiles& files, std::string_view name, const char* key) {
  const auto file = files.find(name);
  const Json json = file == files.end() ? Json() : parse_json(file->second, name);
  return json.contains(key) ? json[key] : Json();
}

SideFiles tokenizer_files_of(SideFiles files) {
  std::erase_if(files, [](const auto& file) { return !is_tokenizer_file(file.first); });
  return files;
}

void name_model_inputs(Json& tokenizer_config) {
  tokenizer_config.emplace("model_input_names", Json::array({"input_ids", "attention_mask"}));
}

SideFiles read_files(const fs::path& folder, bool with_others) {
  SideFiles files;
  for (const fs::path& file : side_files_in(folder)) {
    files[file.lexically_relative(folder)] = bytes_of(file);
  }
  if (is_there(folder / checkpoint_index_name)) {
    for (const std::string& name : files_in(folder, source_folder)) {
      files[name.substr(source_folder.size())] = bytes_of(folder / name);
    }
  } else if (with_others) {
    for (const std::string& name : files_in(folder)) {
      const bool is_large = std::cmp_greater(file_size(folder / name), max_other_file_bytes);
      if (files.contains(name) || is_large || is_outdated(name)) continue;
      files[name] = bytes_of(folder / name);
    }
  }
  return files;
}

}  // namespace

std::vector<fs::path> side_files_in(const fs::path& folder) {
  std::vector<fs::path> files = {folder / generation_config_name};
  for (const std::string_view name : tokenizer_file_names) files.push_back(folder / name);
  std::erase_if(files, [](const auto& file) { return !is_regular_file(file); });
  for (const std::string& name : files_in(folder, templates_folder)) files.push_back(folder / name);
  return files;
}

SideFiles read_side_files(const fs::path& folder) {
  return read_files(folder, /*with_others=*/true);
}

SideFiles read_tokenizer_files(const fs::path& source) {
  if (is_directory(source)) return tokenizer_files_of(read_files(source, /*with_others=*/false));
  return {{std::string(tokenizer_file_names.front()), bytes_of(source)}};
}

void replace_tokenizer(SideFiles& files, const SideFiles& tokenizer) {
  if (tokenizer_files_of(files) == tokenizer) return;
  std::erase_if(files, [](const auto& file) {
    return is_tokenizer_file(file.first) || file.first == "chat_template.json";
  });
  files.insert(tokenizer.begin(), tokenizer.end());
  edit(files, model_config_name, [](Json& config) { config.erase("tokenizer_class"); });
  name_tokenizer_class(files);
}

void replace_chat_template(SideFiles& files, const std::string& text) {
  std::erase_if(files, [](const auto& file) { return file.first.starts_with(templates_folder); });
  files[std::string(chat_template_name)] = text;
  for (const std::string_view name : {tokenizer_config_name, {"chat_template.json"}}) {
    edit(files, name, [&](Json& config) {
      if (config.contains("chat_template")) config["chat_template"] = text;
    });
  }
}

void name_tokenizer_class(SideFiles& files) {
  if (!key_of(files, tokenizer_config_name, "tokenizer_class").is_null()) return;
  edit(files, model_config_name, [&](Json& config) {
    if (files.contains("merges.txt")) config["tokenizer_class"] = "GPT2Tokenizer";
    if (files.contains("tokenizer.json")) config["tokenizer_class"] = generic_class;
  });
}

void leave_out_token_types(SideFiles& files) {
  if (key_of(files, model_config_name, "tokenizer_class") != generic_class ||
      !key_of(files, tokenizer_config_name, "tokenizer_class").is_null()) {
    return;
  }
  files.emplace(tokenizer_config_name, "{}");
  edit(files, tokenizer_config_name, name_model_inputs);
}

void settle_tokenizer_class(SideFiles& files, const fs::path& folder) {
  if (folder.empty() || !is_there(folder / tokenizer_config_name)) return;
  const Json settled = parse_json(standalone_tokenizer_config(folder), tokenizer_config_name);
  edit(files, tokenizer_config_name, [&](Json& config) {
    const Json name = settled.value("tokenizer_class", Json());
    if (name == config.value("tokenizer_class", Json())) return;
    config["tokenizer_class"] = name;
    if (name == generic_class) name_model_inputs(config);
  });
}

void change_length(SideFiles& files, int from, int to) {
  for (const auto& [name, key] : {std::pair{tokenizer_config_name, "model_max_length"},
                                  {generation_config_name, "max_length"}}) {
    edit(files, name, [&, key = key](Json& config) {
      if (config.contains(key) && config[key] == from) config[key] = to;
    });
  }
}

SideFiles as_in_checkpoint(const SideFiles& files, const fs::path& tokenizer_folder) {
  SideFiles kept = files;
  std::erase_if(kept, [](const auto& file) { return !is_read_by_plait(file.first); });
  settle_tokenizer_class(kept, tokenizer_folder);
  for (const auto& [name, bytes] : files) {
    const auto own = kept.find(name);
    if (own == kept.end() || own->second != bytes) kept[std::string(source_folder) + name] = bytes;
  }
  return kept;
}

void write_side_files(const SideFiles& files, const fs::path& folder) {
  for (const auto& [name, bytes] : files) {
    std::error_code found_by_the_write;
    fs::create_directories((folder / name).parent_path(), found_by_the_write);
    write_file(folder / name, bytes);
  }
}

}  // namespace plait
