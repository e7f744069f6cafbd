#pragma once

// What a process learns from its surroundings: variables, folders and control groups.

#include <cstdlib>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace plait {

// A variable that is empty counts as not set.
inline std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

// The items of a variable such as PATH.
std::vector<std::string> environment_list(const char* name, char separator);

// Replaces a leading "~/". No shell does so inside a file, or after "key=" or "--flag=".
inline std::string expand_home(const std::string& path) {
  const std::optional<std::string> home = environment("HOME");
  return home && path.starts_with("~/") ? *home + path.substr(1) : path;
}

inline std::optional<std::filesystem::path> environment_folder(const char* name) {
  const std::optional<std::string> value = environment(name);
  if (!value) return std::nullopt;
  return expand_home(*value);
}

// Where programs keep their caches, by the XDG convention.
inline std::filesystem::path user_cache_folder() {
  return environment_folder("XDG_CACHE_HOME")
      .value_or(environment_folder("HOME").value_or(".") / ".cache");
}

// Where the program looks for its plug-ins, in order: PLAIT_PLUGIN_PATH, its own folder, and the
// lib/plait of its installation.
std::vector<std::filesystem::path> plugin_folders();

// The folders of this process's cgroups, v1 and v2, and of all their ancestors. A limit in any of
// them applies. `root` is where /proc and /sys are found.
std::vector<std::filesystem::path> cgroup_folders(const std::filesystem::path& root);

}  // namespace plait
