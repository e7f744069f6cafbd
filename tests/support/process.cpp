#include "tests/support/process.h"

#include <algorithm>
#include <csignal>
#include <fstream>
#include <iterator>

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/error.h"

namespace plait::testing {
namespace {

// When ranks die at once, mpirun's event loop now and then warns of a socket that it has closed.
std::string without_mpiruns_warnings(std::string err) {
  for (std::size_t at = 0; (at = err.find("[warn] Epoll ", at)) != std::string::npos;) {
    err.erase(at, std::min(err.find('\n', at), err.size()) - at + 1);
  }
  return err;
}

}  // namespace

Process::Process(const Command& command) {
  Command words = command;
  // Two mpiruns that start together race to make the folder that they would otherwise share.
  if (command[0] == "mpirun") {
    words.insert(words.begin() + 1, {"--mca", "orte_tmpdir_base", folder_.path().string()});
  }
  std::vector<char*> arguments;
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);

  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, 0, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&files, 1, (folder_ / "out").c_str(), O_WRONLY | O_CREAT, 0600);
  posix_spawn_file_actions_addopen(&files, 2, (folder_ / "err").c_str(), O_WRONLY | O_CREAT, 0600);
  const int error = posix_spawnp(&id_, arguments[0], &files, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&files);
  if (error != 0) fail("Cannot start {}.", command[0]);
}

Process::~Process() {
  if (id_ == 0) return;
  kill(id_, SIGTERM);
  waitpid(id_, nullptr, 0);
}

std::vector<pid_t> Process::children() const {
  std::ifstream list(fmt::format("/proc/{0}/task/{0}/children", id_));
  return {std::istream_iterator<pid_t>(list), {}};
}

bool Process::running() const {
  siginfo_t info{};
  return id_ != 0 && waitid(P_PID, id_, &info, WEXITED | WNOHANG | WNOWAIT) == 0 &&
         info.si_pid == 0;
}

Outcome Process::wait() {
  int status = 0;
  waitpid(id_, &status, 0);
  id_ = 0;
  return {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status), folder_.read("out"),
          without_mpiruns_warnings(folder_.read("err"))};
}

Command under_mpirun(int ranks, const Command& command) {
  Command whole = {"mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none",
                   "-n",     std::to_string(ranks)};
  whole.insert(whole.end(), command.begin(), command.end());
  return whole;
}

int count_occurrences(std::string_view text, std::string_view part) {
  int count = 0;
  for (auto at = text.find(part); at != std::string_view::npos; at = text.find(part, at + 1))
    ++count;
  return count;
}

}  // namespace plait::testing
