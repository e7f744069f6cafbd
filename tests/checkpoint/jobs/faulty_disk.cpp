// Plait on a disk that a test controls. While the file that $DISK_FAULT names says "stall NAME" or
// "fail NAME", syncing a file whose path contains NAME does that. A stall makes $DISK_FAULT.met.

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

#include <sys/syscall.h>
#include <unistd.h>

#include "plait/main.h"

extern "C" int fsync(int fd) {
  const std::string control = std::getenv("DISK_FAULT");
  const std::string path = std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(fd));
  std::string fault;
  std::string name;
  while (std::ifstream(control) >> fault >> name && path.find(name) != std::string::npos) {
    if (fault == "fail") {
      errno = EIO;
      return -1;
    }
    std::ofstream(control + ".met").flush();
    usleep(5000);
  }
  return static_cast<int>(syscall(SYS_fsync, fd));
}

int main(int argc, char** argv) { return plait::run_main(argc, argv, {}); }
