#include "parallel/ranks/launcher.h"

#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <string_view>
#include <thread>
#include <vector>

#include <dlfcn.h>
#include <mpi.h>
#include <poll.h>
#include <unistd.h>

namespace plait {
namespace {

std::string_view environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

bool mpirun_uses_one_host() {
  return started_by_mpirun() &&
         environment("OMPI_COMM_WORLD_LOCAL_SIZE") == environment("OMPI_COMM_WORLD_SIZE");
}

// The headers of glibc 2.28 lack these numbers, which x86, Arm and POWER share.
constexpr long pidfd_send_signal_call = 424;
constexpr long pidfd_open_call = 434;

// As closefrom(1) does since glibc 2.34.
void close_all_but_standard_input() {
  std::vector<int> descriptors;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", ignored)) {
    descriptors.push_back(std::stoi(entry.path().filename()));
  }
  for (const int descriptor : descriptors) {
    if (descriptor != STDIN_FILENO) close(descriptor);
  }
}

}  // namespace

bool started_with_other_ranks() {
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    if (!environment(name).empty()) return environment(name) != "1";
  }
  return !environment("PMIX_RANK").empty();
}

bool started_by_mpirun() { return !environment("OMPI_COMM_WORLD_SIZE").empty(); }

void skip_needless_network_search() {
  if (mpirun_uses_one_host()) setenv("OMPI_MCA_pml", "ob1", /*overwrite=*/0);
}

void abort_job(int status) {
  std::fflush(nullptr);
  // Open MPI would bury the message under a banner about MPI_Abort. This is its `mpirun --quiet`.
  if (auto* quiet = static_cast<bool*>(dlsym(RTLD_DEFAULT, "orte_execute_quiet"))) *quiet = true;
  MPI_Abort(MPI_COMM_WORLD, status);
  std::_Exit(status);
}

void await_abort(int status) {
  std::fflush(nullptr);
  std::this_thread::sleep_for(std::chrono::seconds(3));
  abort_job(status);
}

void keep_mpirun_from_lingering() {
  if (!started_by_mpirun() || mpirun_uses_one_host()) return;
  // Unlike a process id, this can never come to mean another process.
  const auto parent = static_cast<int>(syscall(pidfd_open_call, getppid(), 0));
  if (parent < 0 || fork() != 0) return;

  // Holding on to the rank's pipes, or to the run folder's lock, would itself keep others waiting.
  setsid();
  dup2(parent, 0);
  close_all_but_standard_input();
  pollfd exit_of_parent{.fd = 0, .events = POLLIN};
  if (poll(&exit_of_parent, 1, 5000) == 0) {
    // Two at once make it exit on the spot. After only one, Open MPI 4 crashes while cleaning up.
    for (const int signal : {SIGINT, SIGTERM})
      syscall(pidfd_send_signal_call, 0, signal, nullptr, 0);
  }
  std::_Exit(0);
}

}  // namespace plait
