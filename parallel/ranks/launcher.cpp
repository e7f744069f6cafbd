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
#include <fmt/format.h>
#include <mpi.h>
#include <poll.h>
#include <unistd.h>

#include "core/environment.h"

namespace plait {
namespace {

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

// A variable in which a launcher gives the number of processes.
struct SizeVariable {
  const char* name;
  std::string_view launcher;
  std::string_view remedy;
};

// A launcher may itself run under one that is lower in this list.
constexpr SizeVariable size_variables[] = {
    {"OMPI_COMM_WORLD_SIZE", "mpirun", "Use the mpirun that came with that library"},
    {"PMI_SIZE", "A PMI launcher, such as Hydra,",
     "Use the mpirun that came with that library, or srun --mpi=pmix"},
    {"SLURM_STEP_NUM_TASKS", "srun", "Use srun --mpi=pmix"}};

const SizeVariable* find_size_variable() {
  for (const SizeVariable& variable : size_variables) {
    if (environment(variable.name)) return &variable;
  }
  return nullptr;
}

bool has_mpi_peers() {
  const SizeVariable* variable = find_size_variable();
  return variable ? environment(variable->name) != "1" : environment("PMIX_RANK").has_value();
}

// DeepSpeed's and Accelerate's launchers set the same variables, but for the run's id. So do users'
// own scripts around an MPI launcher, which are harmless.
bool started_by_torchrun() {
  if (environment("WORLD_SIZE").value_or("1") == "1") return false;
  return environment("TORCHELASTIC_RUN_ID") || (environment("LOCAL_RANK") && !has_mpi_peers());
}

std::string mpi_library() {
  std::string text(MPI_MAX_LIBRARY_VERSION_STRING, '\0');
  int length = 0;
  MPI_Get_library_version(text.data(), &length);
  return text.substr(0, text.find_first_of(std::string_view(",\n\0", 3)));
}

}  // namespace

bool started_with_other_ranks() { return !started_by_torchrun() && has_mpi_peers(); }

std::string launcher_mismatch() {
  if (started_by_torchrun()) {
    return fmt::format(
        "torchrun, or a launcher like it, has started {0} processes (WORLD_SIZE), but Plait's "
        "ranks meet through MPI, so each would run alone. Use 'mpirun -n {0} plait ...'.",
        *environment("WORLD_SIZE"));
  }
  const SizeVariable* variable = find_size_variable();
  if (variable == nullptr || environment(variable->name) == "1") return "";
  return fmt::format(
      "{} has started {} processes ({}), but it does not match Plait's MPI library, {}, so each "
      "would run alone. {}.",
      variable->launcher, *environment(variable->name), variable->name, mpi_library(),
      variable->remedy);
}

bool started_by_mpirun() { return environment("OMPI_COMM_WORLD_SIZE").has_value(); }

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
