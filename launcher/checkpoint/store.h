#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "core/communicator.h"
#include "data/weights/checkpoint.h"

namespace plait {

// Which checkpoints a new one pushes out.
struct Pruning {
  int keep = 0;                     // So many of the newest stay.
  std::optional<Index> superseded;  // This one goes, however new it is.
  std::optional<std::filesystem::path> spared;
};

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
  // Collective. That step's, if every checksum is right. Otherwise `fault` says why not.
  std::optional<Checkpoint> open_intact(Index step, std::string& fault) const;
  // Collective. What the disk has room for. No limit if its file system does not say.
  Index free_bytes() const;

  // The rest is for the first rank alone, on any one of its threads.

  // Newest first, without those that `newest_intact` found damaged.
  std::vector<std::filesystem::path> folders() const;
  // Renames those damaged ones, so that they are kept, and are in nobody's way.
  void set_damaged_aside();
  // Does the same for all from `step` on, and returns their new names, newest first.
  std::vector<std::filesystem::path> set_diverged_aside(Index step) const;
  std::optional<std::filesystem::path> newest_before(Index step) const;

  // Points the run folder's link `name` at a checkpoint, in one step.
  void link(std::string_view name, Index step) const;
  // The checkpoint that it points at, if that is there.
  std::optional<Index> linked_step(std::string_view name) const;

  // Gives the run another run's checkpoint for good, under `name`: by hard links where they are
  // possible, and else as a copy.
  void adopt(const std::filesystem::path& checkpoint, std::string_view name) const;

  // A new hidden folder to write a checkpoint in.
  std::filesystem::path make_draft() const;
  // Gives a whole draft its name, in one step.
  void publish(const std::filesystem::path& draft, Index step) const;
  void remove_drafts(const std::function<void()>& progress = {}) const;
  // Never removes a checkpoint that a link in the run folder names, or that holds anything that
  // Plait did not write.
  void prune(const Pruning& pruning);

 private:
  ProcessGroup& ranks_;
  std::filesystem::path run_;
  std::vector<std::filesystem::path> damaged_;
  std::set<std::filesystem::path> foreign_;  // Those that `prune` need not look into again.
};

}  // namespace plait
