#include "data/dataset/file_names.h"

#include <algorithm>
#include <set>

#include <glob.h>

#include "core/file.h"
#include "core/mapped.h"
#include "data/dataset/bin_files.h"
#include "data/dataset/splits.h"

namespace plait {
namespace {

namespace fs = std::filesystem;

// In the order of their bytes, which unlike glob's own does not depend on the locale.
using Names = std::set<std::string>;

Names glob_matches(const std::string& pattern) {
  glob_t found{};
  glob(pattern.c_str(), GLOB_NOSORT, nullptr, &found);
  Names names(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  return names;
}

// A pattern that matches only this name.
std::string escaped(std::string_view name) {
  std::string pattern;
  for (const char letter : name) {
    if (std::string_view("*?[\\").find(letter) != std::string_view::npos) pattern += '\\';
    pattern += letter;
  }
  return pattern;
}

// `start` is a pattern of folders that is empty or ends in a slash. As in a shell, `**` enters
// neither hidden folders nor links, which could lead in a circle.
void add_deep_matches(const std::string& start, const std::string& rest, Names& names) {
  const std::size_t stars = rest.find("**");
  if (stars == std::string::npos) return names.merge(glob_matches(start + rest));
  const std::size_t part = rest.rfind('/', stars) + 1;
  const std::string folders = start + rest.substr(0, part);
  const std::string deep = rest.substr(part);
  // The part stands in this folder too, where `**/` is nothing and `**.txt` is `*.txt`.
  add_deep_matches(
      folders, deep.starts_with("**/") ? deep.substr(3) : std::string(deep).erase(stars - part, 1),
      names);
  if (stars != part) return;
  for (const std::string& inner : glob_matches(folders + "*")) {
    std::error_code ignored;
    if (fs::is_directory(fs::symlink_status(inner, ignored)))
      add_deep_matches(escaped(inner) + "/", deep, names);
  }
}

std::vector<fs::path> matches(const std::string& pattern) {
  Names names;
  add_deep_matches("", pattern, names);
  if (pattern.find("**") != std::string::npos) {
    std::error_code ignored;
    std::erase_if(names, [&](const std::string& name) { return fs::is_directory(name, ignored); });
  }
  return {names.begin(), names.end()};
}

std::vector<fs::path> files_of(const fs::path& path) {
  if (path.extension() == ".idx") return {fs::path(path).replace_extension(".bin")};
  if (std::error_code ignored; is_directory(path, ignored)) {
    return mapped(Splits(path, files_within(path)).files({"train"}),
                  [&](const fs::path& file) { return path / file; });
  }
  if (is_there(path)) return {path};
  if (is_there(path.string() + ".idx")) return {path.string() + ".bin"};
  std::vector<fs::path> files = find_numbered_files(path);
  if (files.empty()) files = matches(path);
  std::erase_if(files, [](const fs::path& file) { return file.extension() == ".idx"; });
  return files.empty() ? std::vector{path} : files;
}

}  // namespace

std::vector<fs::path> files_named(const std::vector<fs::path>& names) {
  std::vector<fs::path> files;
  for (const fs::path& name : names) std::ranges::move(files_of(name), std::back_inserter(files));
  return files;
}

}  // namespace plait
