#include "kernels/cuda/runtime/modules.h"

#include <filesystem>

#include <dlfcn.h>

namespace plait::cuda {

const void* load_module(std::string_view name) {
  static const char anchor = 0;
  Dl_info plugin = {};
  dladdr(&anchor, &plugin);
  const auto file =
      std::filesystem::path(plugin.dli_fname).replace_filename(fmt::format("libplait-{}.so", name));
  if (!exists(file)) fail("Plait was built without it ({} is missing)", file.string());
  void* library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  const void* module =
      library == nullptr ? nullptr : dlsym(library, fmt::format("plait_{}", name).c_str());
  if (module == nullptr) fail("it does not load ({})", dlerror());
  return module;
}

}  // namespace plait::cuda
