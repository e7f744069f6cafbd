#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/communicator.h"
#include "data/weights/checkpoint.h"

namespace plait {

// A link in a run folder to the checkpoint with the lowest validation loss.
constexpr const char* best_link_name = "best";

// The checkpoints of a run folder.
class CheckpointStore {
 public:
  // Collective. Refuses a folder that some rank cannot write, as when hosts share no file system.
  CheckpointStore(ProcessGroup& ranks, std::filesystem::path run);

  const std::filesystem::path& run() const { return run_; }
  std::filesystem::path folder_of(Index step) const { return run_ / checkpoint_name(step); }

  // Collective. The newest checkpoint in which every checksum is right. Warns of each newer one,
  // and refuses if there are only damaged ones.
  std::optional<Checkpoint> newest_intact();

  // The rest is for the first rank alone, on any one of its threads.

  // Renames those damaged ones, so that they are kept, and are in nobody's way.
  void set_damaged_aside();
  // Does the same for all from `step` on, and returns their new names, newest first.
  std::vector<std::filesystem::path> set_diverged_aside(Index step) const;
  std::optional<std::filesystem::path> newest_before(Index step) const;

  // Points the link at the best checkpoint among those validated on this data, and returns its
  // loss. Without any, the link stays unless it leads nowhere.
  std::optional<double> link_best(std::uint64_t validation_fingerprint) const;

  // A new hidden folder to write a checkpoint in.
  std::filesystem::path make_draft() const;
  // Gives a whole draft its name, in one step.
  void publish(const std::filesystem::path& draft, Index step) const;
  void remove_drafts(const std::function<void()>& progress = {}) const;
  // Removes all but the newest `keep`, except `spared`, the linked best, and those with anything
  // that Plait did not write.
  void prune(int keep, const std::optional<std::filesystem::path>& spared) const;

 private:
  ProcessGroup& ranks_;
  std::filesystem::path run_;
  std::vector<std::filesystem::path> damaged_;
};

}  // namespace plait
