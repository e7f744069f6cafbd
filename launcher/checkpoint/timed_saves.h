#pragma once

#include <optional>

#include "launcher/checkpoint/store.h"
#include "launcher/config/config.h"

namespace plait {

// The saves that only `checkpoint.every_minutes` asks for. They are a safety net, so they never
// cost a run what it would have had without them: neither a checkpoint that `checkpoint.every`
// asked for, nor the disk space for its last one.
class TimedSaves {
 public:
  // Collective. Refuses a disk that has no room for one checkpoint of that size.
  TimedSaves(const CheckpointConfig& config, const CheckpointStore& store, ProcessGroup& ranks,
             Index checkpoint_bytes);

  // By this rank's clock.
  bool is_due() const;
  void restart_clock();
  // Collective. Whether one can be made that leaves room for the next save. Warns if not.
  bool has_room();

  // Takes every save as it starts, and says what it is to push out.
  Pruning note_save(Index step, bool is_timed);

 private:
  CheckpointConfig config_;
  const CheckpointStore& store_;
  ProcessGroup& ranks_;
  Index checkpoint_bytes_;
  double started_s_;
  std::optional<Index> last_timed_;  // Unless another save has followed it.
  bool is_short_of_room_ = false;
};

}  // namespace plait
