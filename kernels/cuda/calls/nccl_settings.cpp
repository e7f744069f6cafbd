#include "kernels/cuda/calls/nccl_settings.h"

#include <cstdlib>
#include <fstream>

#include <pwd.h>
#include <unistd.h>

#include "core/environment.h"

namespace plait::cuda {
namespace {

constexpr const char* launch_order = "NCCL_LAUNCH_ORDER_IMPLICIT";

// NCCL takes the home folder from the user's account, not from $HOME.
std::string user_file() {
  if (const auto named = environment("NCCL_CONF_FILE")) return *named;
  const passwd* account = getpwuid(getuid());
  return account == nullptr ? "" : std::string(account->pw_dir) + "/.nccl.conf";
}

void set_default(const char* name, const char* value) {
  if (!nccl_setting(name)) setenv(name, value, /*overwrite=*/0);
}

}  // namespace

std::optional<std::string> nccl_setting(const std::string& name) {
  if (const char* value = std::getenv(name.c_str())) return value;
  for (const std::string& path : {user_file(), std::string("/etc/nccl.conf")}) {
    std::ifstream file(path);
    for (std::string line; std::getline(file, line);) {
      if (line.starts_with(name + '=')) return line.substr(name.size() + 1);
    }
  }
  return std::nullopt;
}

void set_nccl_defaults() {
  // In a graph, each communicator's transfers are a branch of their own. If two GPUs start the
  // branches in different orders, each can wait for ever for a kernel that the other cannot launch.
  set_default(launch_order, "1");
  // A graph that mixes small and large collectives on registered buffers can hang between hosts.
  set_default("NCCL_GRAPH_REGISTER", "0");
}

bool nccl_orders_launches(int version) {
  return version >= 22600 && nccl_setting(launch_order) == "1";
}

}  // namespace plait::cuda
