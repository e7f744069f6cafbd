#pragma once

#include <atomic>
#include <filesystem>
#include <functional>
#include <future>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "data/weights/checkpoint_file.h"
#include "launcher/checkpoint/store.h"
#include "models/side_files.h"
#include "parallel/runtime/executor.h"

namespace plait {

// Writes a program's state as checkpoints, one at a time. Each appears whole and synced or not at
// all, and a failure is thrown on all ranks.
//
// The main thread copies the state to the host, and another thread writes the files, so a slow disk
// never looks like a hang. With room for a copy of the whole state, training goes on meanwhile.
// A save has two phases: every rank writes its own file, and then the first rank writes the index.
class Saver {
 public:
  // What the first rank's writing thread does just before and after the checkpoint appears.
  struct Hooks {
    std::function<void()> before = [] {};
    std::function<void()> after = [] {};
  };

  // Only the first rank needs `side_files`.
  Saver(Executor& executor, ProcessGroup& ranks, const CheckpointStore& store,
        SideFiles side_files);
  Saver(const Saver&) = delete;
  Saver& operator=(const Saver&) = delete;
  // Abandons a save that is under way.
  ~Saver() { abandoned_ = true; }

  // What a copy of this rank's part of a checkpoint takes.
  Index copy_bytes() const { return state_size_ * Index{sizeof(float)}; }
  // Collective. What a whole checkpoint takes on the disk, or a little more.
  Index checkpoint_bytes() const;
  // Collective, while no save is under way.
  // Allocates that copy, if each rank's fits in its `spare_bytes` of host memory.
  bool reserve_copy(Index spare_bytes);

  // Collective. Finishes the last save, and returns once the state may change again.
  void start(CheckpointInfo info, Hooks hooks);
  // Whether `advance` would wait for this rank.
  bool busy() const;
  // Collective. Waits for the present phase, if there is one, and starts the next.
  void advance();
  // Collective. Waits until the checkpoint has appeared.
  void finish();

 private:
  enum class Phase { none, files, index };

  void touch_copy();
  void copy_and_write(std::span<float> buffer);
  void write(Range blocks, std::span<const float> values);
  void write_index(const std::vector<std::string>& manifests);
  void await_writer();
  void require_success();

  Executor& executor_;
  ProcessGroup& ranks_;
  const CheckpointStore& store_;
  SideFiles side_files_;
  std::vector<CheckpointPiece> pieces_;
  std::vector<Tensor> blocks_;  // The pieces' blocks on the device, in order.
  Index state_size_ = 0;
  Index largest_block_ = 0;
  std::shared_ptr<void> copy_;
  std::vector<float> small_buffer_;  // Takes the place of the copy.

  // Of the save that is under way.
  Phase phase_ = Phase::none;
  CheckpointInfo info_;
  Hooks hooks_;
  std::filesystem::path draft_;
  std::optional<CheckpointFileWriter> file_;
  std::string manifest_;
  std::string fault_;
  bool diverged_ = false;
  std::atomic<bool> abandoned_ = false;
  std::future<void> writer_;  // Last, so that it is waited for before the rest goes.
};

}  // namespace plait
