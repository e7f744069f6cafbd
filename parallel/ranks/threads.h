#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "parallel/ranks/world.h"

namespace plait {

struct ThreadChoice {
  int threads = 1;
  std::string warning;  // The same on all ranks. Empty unless binding leaves cores unused.
};

// Collective. This rank's share of the cores that its host lets the job use.
ThreadChoice choose_threads(World& world);

// What that choice is made from. A set of cores has '1' at each core's number.
struct HostCores {
  std::vector<std::string> bound;  // By local rank.
  std::string offered;             // What the launcher itself may use.
  std::optional<double> quota;     // A container's limit, in cores.
};
ThreadChoice share_cores(const HostCores& host, int local_rank);

// The tightest CPU limit of this process's control groups, v1 or v2, under the file system `root`.
std::optional<double> cpu_quota(const std::filesystem::path& root = "/");

}  // namespace plait
