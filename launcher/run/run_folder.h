#pragma once

#include <filesystem>
#include <optional>

#include "launcher/config/config.h"
#include "launcher/run/run_setup.h"

namespace plait {

constexpr const char* config_file_name = "config.yaml";
constexpr const char* trace_file_name = "trace.json";

// The right to write a run folder. One rank of a job holds it, for as long as the run lasts.
class RunFolder {
 public:
  // Takes `config.output`, or makes a new folder under runs/. Refuses a folder that cannot be
  // written, that another job holds, that holds a model, or that has someone else's file under one
  // of our names.
  explicit RunFolder(const Config& config);
  RunFolder(const RunFolder&) = delete;
  RunFolder& operator=(const RunFolder&) = delete;
  // A folder that no run has started in is left as it was found.
  ~RunFolder();

  const std::filesystem::path& path() const { return path_; }
  // Whether an earlier job started a run here.
  bool held_a_run() const { return held_a_run_; }

  // Writes config.yaml, resolved.json, and the built-in corpus if the run trains on it. Call it
  // once nothing is left to refuse.
  void start(const Config& given, const RunSetup& setup);
  // A line for each key in which the run's config.yaml differs from what `start` would write.
  std::string changed_settings(const Config& given, const RunSetup& setup) const;

 private:
  void lock();
  void release();

  std::filesystem::path path_;
  bool created_ = false;
  bool held_a_run_ = false;
  bool started_ = false;
  int lock_ = -1;
};

// The built-in corpus changes between versions, so a run goes on with its own copy. This gives the
// config's data with that copy, if there is one in its output or beside its file.
DataSources data_sources(const Config& config);

}  // namespace plait
