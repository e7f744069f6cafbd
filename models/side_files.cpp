#include "models/side_files.h"

#include <algorithm>

#include "core/file.h"
#include "data/tokenizer/load.h"
#include "data/tokenizer/tokenizer_class.h"

namespace plait {

std::vector<std::filesystem::path> side_files_in(const std::filesystem::path& folder) {
  std::vector<std::filesystem::path> files = {folder / generation_config_name};
  for (const std::string_view name : tokenizer_file_names) files.push_back(folder / name);
  std::erase_if(files, [](const auto& file) { return !is_regular_file(file); });
  return files;
}

std::string side_file_content(const std::filesystem::path& path) {
  if (path.filename() == "tokenizer_config.json") {
    return standalone_tokenizer_config(path.parent_path());
  }
  const InputFile file(path);
  return file.read(0, file.size());
}

SideFiles read_side_files(const std::vector<std::filesystem::path>& files) {
  SideFiles contents;
  for (const std::filesystem::path& path : files) {
    // `data.tokenizer` may name a tokenizer.json that its owner has renamed.
    const std::string name = path.filename().string();
    const bool is_standard =
        name == generation_config_name || std::ranges::count(tokenizer_file_names, name) > 0;
    contents[is_standard ? name : std::string(tokenizer_file_names.front())] =
        side_file_content(path);
  }
  return contents;
}

void copy_side_files(const std::vector<std::filesystem::path>& files,
                     const std::filesystem::path& folder) {
  for (const auto& [name, bytes] : read_side_files(files)) write_file(folder / name, bytes);
}

}  // namespace plait
