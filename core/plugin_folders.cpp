#include "core/plugin_folders.h"

#include <cstdlib>
#include <sstream>

#include <dlfcn.h>

namespace plait {

namespace fs = std::filesystem;

std::vector<fs::path> plugin_folders() {
  std::vector<fs::path> folders;
  const char* variable = std::getenv("PLAIT_PLUGIN_PATH");
  std::istringstream listed(variable == nullptr ? "" : variable);
  for (std::string folder; std::getline(listed, folder, ':');) {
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

}  // namespace plait
