#include "core/environment.h"

#include <fstream>
#include <sstream>

#include <dlfcn.h>

namespace plait {

namespace fs = std::filesystem;

std::vector<std::string> environment_list(const char* name, char separator) {
  std::vector<std::string> items;
  std::istringstream listed(environment(name).value_or(""));
  for (std::string item; std::getline(listed, item, separator);) items.push_back(item);
  return items;
}

std::vector<fs::path> plugin_folders() {
  std::vector<fs::path> folders;
  for (const std::string& folder : environment_list("PLAIT_PLUGIN_PATH", ':')) {
    if (!folder.empty()) folders.emplace_back(folder);
  }
  std::error_code error;
  const fs::path beside = fs::read_symlink("/proc/self/exe", error).parent_path();
  if (!error) folders.insert(folders.end(), {beside, beside.parent_path() / "lib" / "plait"});
  // A user's own program can be anywhere, and has this code from the installed library.
  if (Dl_info self; dladdr(reinterpret_cast<void*>(&plugin_folders), &self) != 0) {
    const fs::path file = self.dli_fname;
    if (file.filename().string().starts_with("libplait.so")) {
      folders.push_back(file.parent_path() / "plait");
    }
  }
  return folders;
}

std::vector<fs::path> cgroup_folders(const fs::path& root) {
  std::vector<fs::path> folders;
  std::ifstream groups(root / "proc/self/cgroup");
  // Each line is hierarchy:controllers:path. In v2 it names no controllers.
  for (std::string hierarchy, controllers, path; std::getline(groups, hierarchy, ':') &&
                                                 std::getline(groups, controllers, ':') &&
                                                 std::getline(groups, path);) {
    // Controllers that share a hierarchy, as in "cpu,cpuacct", each have a link to it.
    const bool has_memory = controllers.find("memory") != std::string::npos;
    folders.push_back(root / "sys/fs/cgroup" / (has_memory ? "memory" : controllers));
    for (const fs::path& name : fs::path(path).relative_path()) {
      folders.push_back(folders.back() / name);
    }
  }
  return folders;
}

}  // namespace plait
