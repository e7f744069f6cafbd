#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <string>

#include "core/reporter.h"

namespace plait {

// A file that several processes, on one host or on many, may want at the same time.
struct SharedWork {
  std::filesystem::path file;
  std::filesystem::path lock;  // in a folder that exists
  std::string task;            // for Progress
  std::function<bool()> is_done;
  std::function<void(const Progress&)> make;  // writes `file` as an OutputFile
  std::chrono::milliseconds patience = std::chrono::minutes(2);
};

// One process makes the file while the others wait and hear its progress. They take over if it
// dies, or is silent for `patience`. Without locks each makes its own, which is still safe.
void make_once(const SharedWork& work, const Progress& progress);

}  // namespace plait
