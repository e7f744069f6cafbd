#include "parallel/ranks/threads.h"

#include <algorithm>
#include <fstream>

#include <fmt/format.h>
#include <sched.h>
#include <unistd.h>

#include "core/environment.h"
#include "parallel/ranks/launcher.h"

namespace plait {
namespace {

std::string cores_of(pid_t process) {
  cpu_set_t set;
  CPU_ZERO(&set);
  sched_getaffinity(process, sizeof set, &set);
  std::string cores(CPU_SETSIZE, '0');
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &set)) cores[core] = '1';
  }
  return cores.erase(cores.find_last_of('1') + 1);
}

std::optional<double> quota_of(const std::filesystem::path& group) {
  double quota = 0;
  double period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? std::optional(quota / period) : std::nullopt;
}

}  // namespace

std::optional<double> cpu_quota(const std::filesystem::path& root) {
  std::optional<double> tightest;
  for (const std::filesystem::path& group : cgroup_folders(root)) {
    const std::optional<double> quota = quota_of(group);
    if (quota && (!tightest || quota < tightest)) tightest = quota;
  }
  return tightest;
}

ThreadChoice share_cores(const HostCores& host, int local_rank) {
  double share = 0;
  int used = 0;
  for (std::size_t core = 0; core < CPU_SETSIZE; ++core) {
    const auto has_core = [&](const std::string& set) {
      return core < set.size() && set[core] == '1';
    };
    const auto users = std::ranges::count_if(host.bound, has_core);
    if (users > 0) ++used;
    if (has_core(host.bound[local_rank])) share += 1.0 / users;
  }
  const double quota = host.quota.value_or(CPU_SETSIZE);
  share = std::min(share, quota / host.bound.size());

  ThreadChoice choice{.threads = std::max(1, static_cast<int>(share + 1e-6))};
  const auto offered =
      static_cast<int>(std::min<double>(std::ranges::count(host.offered, '1'), quota));
  if (used < offered && offered / std::ssize(host.bound) > choice.threads) {
    choice.warning = fmt::format(
        "mpirun bound the ranks to {} of this host's {} cores. Pass --bind-to none to use them "
        "all.",
        used, offered);
  }
  return choice;
}

ThreadChoice choose_threads(World& world) {
  // Only mpirun binds ranks unasked, and it or its daemon is their parent.
  HostCores host{.offered = cores_of(started_by_mpirun() ? getppid() : 0), .quota = cpu_quota()};
  const std::string prefix = world.host() + ' ';
  int position = 0;
  int rank = 0;
  for (const std::string& entry : world.group().exchange(prefix + cores_of(0))) {
    if (rank++ == world.rank()) position = static_cast<int>(host.bound.size());
    if (entry.starts_with(prefix)) host.bound.push_back(entry.substr(prefix.size()));
  }
  ThreadChoice choice = share_cores(host, position);
  const std::vector<std::string> warnings = world.group().exchange(choice.warning);
  choice.warning = std::ranges::max(warnings);
  return choice;
}

}  // namespace plait
