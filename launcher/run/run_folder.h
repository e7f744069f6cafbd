#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "launcher/config/config.h"
#include "launcher/run/run_setup.h"

namespace plait {

constexpr const char* config_file_name = "config.yaml";
constexpr const char* trace_file_name = "trace.json";
constexpr const char* reference_file_name = "reference-scores.safetensors";

// What the keys that a run's config leaves at `auto` or `~` became: {"train.device", "cpu"}.
using ResolvedValues = std::map<std::string, std::string>;

// Empty if the folder does not record them.
ResolvedValues read_resolved_values(const std::filesystem::path& run_folder);

// What a run folder keeps of a config, so that it can be run again from anywhere.
struct RunRecord {
  std::vector<Setting> settings;
  ResolvedValues resolved;
  std::optional<std::string> corpus;  // The built-in one's text, if the run trains on that.
};

RunRecord record_of(Config config, const RunSetup& setup, const std::filesystem::path& folder);

// The right to write a run folder. One rank of a job holds it, for as long as the run lasts.
class RunFolder {
 public:
  // Takes `output`, or makes a new folder under runs/. Refuses a folder that cannot be
  // written, that another job holds, that holds a model, or that has someone else's file under one
  // of our names.
  RunFolder(const std::optional<std::string>& output, bool writes_trace, const KeyPlaces& keys);
  RunFolder(const RunFolder&) = delete;
  RunFolder& operator=(const RunFolder&) = delete;
  // A folder that no run has started in is left as it was found.
  ~RunFolder();

  const std::filesystem::path& path() const { return path_; }
  // Whether an earlier job started a run here.
  bool held_a_run() const { return held_a_run_; }

  // Writes config.yaml, resolved.json, and the built-in corpus if the run trains on it. Call it
  // once nothing is left to refuse.
  void start(const RunRecord& record);
  // A line for each key in which the run's config.yaml differs from what `start` would write.
  std::string changed_settings(const RunRecord& record) const;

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
DataSpec data_spec(const Config& config);

}  // namespace plait
