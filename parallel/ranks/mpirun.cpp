#include "parallel/ranks/mpirun.h"

#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <optional>
#include <utility>

#include <dlfcn.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/clock.h"
#include "core/error.h"
#include "core/file.h"

namespace plait {
namespace {

namespace fs = std::filesystem;

// An installation has it beside the library's folder. Debian gives it a name of its own, since
// `mpirun` there may be another MPI's.
std::string find_mpirun() {
  Dl_info library = {};
  if (dladdr(dlsym(RTLD_DEFAULT, "MPI_Init_thread"), &library) != 0) {
    const fs::path folder = fs::weakly_canonical(library.dli_fname).parent_path();
    for (const char* place : {"../bin/mpirun", "../../bin/mpirun.openmpi"}) {
      if (is_there(folder / place)) return (folder / place).lexically_normal();
    }
  }
  return "mpirun";
}

// Whether all of it could be written.
bool write_all(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(descriptor, bytes.data(), bytes.size());
    if (written >= 0) {
      bytes.remove_prefix(written);
      continue;
    }
    pollfd room{.fd = descriptor, .events = POLLOUT};
    if (errno != EAGAIN || poll(&room, 1, -1) < 0) return false;
  }
  return true;
}

// Stands between the terminal and an mpirun.
class Relay {
 public:
  explicit Relay(const std::vector<std::string>& mpirun) {
    sigset_t caught = {};
    sigset_t before = {};
    sigemptyset(&caught);
    for (const int signal : {SIGTERM, SIGUSR1, SIGTSTP, SIGCHLD, SIGPIPE})
      sigaddset(&caught, signal);
    for (const int signal : {SIGINT, SIGHUP}) {
      if (!is_ignored(signal)) sigaddset(&caught, signal);
    }
    std::signal(SIGCHLD, SIG_DFL);  // If it were ignored, the status would be lost.
    sigprocmask(SIG_BLOCK, &caught, &before);
    std::array<int, 2> out = {};
    std::array<int, 2> err = {};
    const int signals = signalfd(-1, &caught, SFD_CLOEXEC);
    const bool is_ready =
        signals >= 0 && pipe2(out.data(), O_CLOEXEC) == 0 && pipe2(err.data(), O_CLOEXEC) == 0;
    child_ = is_ready ? fork() : -1;
    if (child_ < 0) fail("mpirun cannot be started: {}.", std::strerror(errno));
    if (child_ == 0) {
      setsid();
      prctl(PR_SET_PDEATHSIG, SIGUSR1);  // Should this process be killed, the job saves and ends.
      dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
      dup2(out[1], STDOUT_FILENO);
      dup2(err[1], STDERR_FILENO);
      sigprocmask(SIG_SETMASK, &before, nullptr);
      become(mpirun.front(), mpirun);
    }
    close(out[1]);
    close(err[1]);
    sources_ = {{{signals, POLLIN}, {out[0], POLLIN}, {err[0], POLLIN}}};
  }

  int run() {
    // Once mpirun has ended, only what is in the pipes already is still passed on.
    while (poll(sources_.data(), sources_.size(), status_ ? 0 : -1) != 0) {
      for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) {
        if (sources_[stream].revents != 0) pass_on(stream);
      }
      if (sources_[0].revents != 0) take_signal();
    }
    return status_.value();
  }

 private:
  void pass_on(int stream) {
    std::array<char, 1 << 16> bytes;
    const ssize_t size = read(sources_[stream].fd, bytes.data(), bytes.size());
    if (size <= 0) {
      sources_[stream].fd = -1;
      return;
    }
    const bool is_written = write_all(stream, {bytes.data(), static_cast<std::size_t>(size)});
    if (stream != STDOUT_FILENO) return;
    // mpirun drops a signal that comes before it has started the ranks, so that is sent again.
    if (!std::exchange(has_ranks_, true) && is_stopping_) send(SIGUSR1);
    if (!is_written) ask_to_stop();
  }

  void take_signal() {
    signalfd_siginfo info = {};
    if (read(sources_[0].fd, &info, sizeof info) < 0) return;
    switch (info.ssi_signo) {
      case SIGCHLD: return note_any_end();
      case SIGINT: return take_interrupt();
      case SIGPIPE: return;
      case SIGTSTP:
        send(SIGTSTP);
        std::raise(SIGSTOP);
        return send(SIGCONT);
      default: return ask_to_stop();
    }
  }

  void note_any_end() {
    int status = 0;
    if (status_ || waitpid(child_, &status, WNOHANG) != child_) return;
    status_ = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  }

  void take_interrupt() {
    if (!first_interrupt_s_) {
      first_interrupt_s_ = seconds_now();
      write_all(STDERR_FILENO, interrupt_advice);
      ask_to_stop();
    } else if (seconds_now() - *first_interrupt_s_ > same_interrupt_s) {
      send(SIGTERM);
    }
  }

  void ask_to_stop() {
    if (!std::exchange(is_stopping_, true)) send(SIGUSR1);
  }

  // Once mpirun has been waited for, its id may be another process's.
  void send(int signal) const {
    if (!status_) kill(child_, signal);
  }

  pid_t child_ = 0;
  std::array<pollfd, 3> sources_ = {};  // Signals, and then each pipe at its stream's number.
  std::optional<int> status_;
  std::optional<double> first_interrupt_s_;
  bool has_ranks_ = false;
  bool is_stopping_ = false;
};

}  // namespace

std::vector<std::string> under_mpirun(Index ranks, const std::vector<std::string>& command) {
  // Unbound ranks divide the cores among themselves. Bound, one or two would get a core each.
  std::vector<std::string> words = {find_mpirun(),     "-n",        std::to_string(ranks),
                                    "--oversubscribe", "--bind-to", "none"};
  if (geteuid() == 0) words.emplace_back("--allow-run-as-root");
  words.insert(words.end(), command.begin(), command.end());
  return words;
}

void become(const std::string& program, std::vector<std::string> words) {
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  execvp(program.c_str(), arguments.data());
  fail("{} cannot be started: {}. Several ranks need Open MPI's mpirun on the PATH.", program,
       std::strerror(errno));
}

int run_until_saved(const std::vector<std::string>& mpirun) { return Relay(mpirun).run(); }

}  // namespace plait
