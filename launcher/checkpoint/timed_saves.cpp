#include "launcher/checkpoint/timed_saves.h"

#include "core/clock.h"
#include "core/error.h"
#include "core/reporter.h"
#include "core/units.h"
#include "parallel/ranks/tree.h"

namespace plait {

TimedSaves::TimedSaves(const CheckpointConfig& config, const CheckpointStore& store,
                       ProcessGroup& ranks, Index checkpoint_bytes)
    : config_(config),
      store_(store),
      ranks_(ranks),
      checkpoint_bytes_(checkpoint_bytes),
      started_s_(seconds_now()) {
  if (const Index free = store.free_bytes(); free < checkpoint_bytes) {
    refuse(
        "output: a checkpoint takes {}, but the disk of {} has only {} free. Make room, or name a "
        "folder on another disk.",
        format_bytes(checkpoint_bytes), store.run().string(), format_bytes(free));
  }
}

bool TimedSaves::is_due() const {
  return config_.every_minutes > 0 && seconds_now() - started_s_ >= 60 * config_.every_minutes;
}

void TimedSaves::restart_clock() { started_s_ = seconds_now(); }

bool TimedSaves::has_room() {
  const Index free = store_.free_bytes();
  is_short_of_room_ = free / 2 < checkpoint_bytes_;
  if (!is_short_of_room_) return true;
  const bool is_first = ranks_.rank() == 0;
  const bool pushes_one_out =
      last_timed_ || (config_.every == 0 &&
                      broadcast(ranks_, is_first && std::ssize(store_.folders()) >= config_.keep));
  if (pushes_one_out && free >= checkpoint_bytes_) return true;
  if (is_first) {
    stderr_reporter().warn(
        "a timed save is left out, since the disk of {} has {} free and the run's last checkpoint "
        "will need {}. Make room, or a crash will lose the work since the last save.",
        store_.run().string(), format_bytes(free), format_bytes(checkpoint_bytes_));
  }
  restart_clock();
  return false;
}

Pruning TimedSaves::note_save(Index step, bool is_timed) {
  const bool saves_by_steps = config_.every > 0;
  const Pruning pruning = {
      .keep = config_.keep + (is_timed && saves_by_steps ? 1 : 0),
      .superseded = saves_by_steps || is_short_of_room_ ? last_timed_ : std::nullopt};
  last_timed_ = is_timed ? std::optional(step) : std::nullopt;
  return pruning;
}

}  // namespace plait
