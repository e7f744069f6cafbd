#include <algorithm>
#include <map>
#include <utility>

#include "core/device.h"
#include "core/mapped.h"
#include "core/units.h"
#include "parallel/program/program.h"

namespace plait {
namespace {

bool is_scratch(const Allocation& buffer) { return buffer.kind == Allocation::Kind::scratch; }
bool is_offloaded(const Allocation& buffer) { return buffer.kind == Allocation::Kind::offloaded; }
Index aligned_bytes(const Allocation& buffer) { return round_up(buffer.bytes, Device::alignment); }

// A best-fit allocator of offsets, which grows only when no gap is large enough.
class Arena {
 public:
  explicit Arena(Index start) : end_(start) {}

  Index end() const { return end_; }

  Index take(Index bytes) {
    auto best = gaps_.end();
    for (auto gap = gaps_.begin(); gap != gaps_.end(); ++gap) {
      if (gap->second >= bytes && (best == gaps_.end() || gap->second < best->second)) best = gap;
    }
    if (best == gaps_.end()) return grow(bytes);
    const auto [offset, size] = *best;
    gaps_.erase(best);
    if (size > bytes) gaps_.emplace(offset + bytes, size - bytes);
    return offset;
  }

  void give_back(Index offset, Index bytes) {
    const auto gap = gaps_.emplace(offset, bytes).first;
    join_next(gap);
    if (gap != gaps_.begin()) join_next(std::prev(gap));
  }

 private:
  using Gaps = std::map<Index, Index>;  // Sizes by offset.

  Index grow(Index bytes) {
    Index offset = end_;
    if (!gaps_.empty() && gaps_.rbegin()->first + gaps_.rbegin()->second == end_) {
      offset = gaps_.extract(std::prev(gaps_.end())).key();
    }
    end_ = bytes_for(offset + bytes, 1);  // Refuses a size that could overflow.
    return offset;
  }

  void join_next(Gaps::iterator gap) {
    const auto next = gaps_.find(gap->first + gap->second);
    if (next != gaps_.end()) gap->second += gaps_.extract(next).mapped();
  }

  Gaps gaps_;
  Index end_;
};

// Places one routine's scratch buffers, in the order in which it runs.
class ScratchPlanner {
 public:
  ScratchPlanner(std::vector<Instruction>& routine, Loop& loop, std::vector<Allocation>& buffers,
                 Index start)
      : loop_(loop),
        buffers_(buffers),
        first_uses_(routine.size()),
        last_uses_(routine.size()),
        arena_(start) {
    std::vector<Index> last_use(buffers.size(), -1);
    for (Index index = 0; index < std::ssize(routine); ++index) {
      for (const BufferId id : buffers_of(routine, index)) {
        if (!is_scratch(buffers[id])) continue;
        if (std::exchange(last_use[id], index) < 0) first_uses_[index].push_back(id);
        if (!loop.body.contains(index)) continue;
        in_loop_ = {in_loop_.empty() ? id : std::min<Index>(in_loop_.begin, id),
                    std::max<Index>(in_loop_.end, id + 1)};
      }
    }
    for (BufferId id = 0; id < std::ssize(buffers); ++id) {
      if (last_use[id] >= 0) last_uses_[last_use[id]].push_back(id);
    }
  }

  // Returns where the scratch memory ends.
  Index plan() && {
    plan_instructions({0, loop_.body.begin});
    plan_turns();
    plan_instructions({loop_.body.end, std::ssize(first_uses_)});
    return arena_.end();
  }

 private:
  void plan_instructions(Range instructions) {
    for (Index index = instructions.begin; index < instructions.end; ++index) {
      for (const BufferId id : first_uses_[index]) {
        Allocation& buffer = buffers_[id];
        if (buffer.bytes > 0) buffer.offset = arena_.take(aligned_bytes(buffer));
      }
      for (const BufferId id : last_uses_[index]) {
        const Allocation& buffer = buffers_[id];
        if (buffer.bytes > 0) arena_.give_back(buffer.offset, aligned_bytes(buffer));
      }
    }
  }

  // Leaves each buffer's own offset as the instructions outside the loop need it.
  void plan_turns() {
    const std::vector<Index> before =
        mapped(loop_.buffers, [&](const Loop::Carry& carry) { return buffers_[carry.to].offset; });

    std::map<std::vector<std::uint32_t>, int> known;
    for (int turn = 0; turn < loop_.turns; ++turn) {
      plan_instructions(loop_.body);
      loop_.offsets_of_turn.push_back(known.emplace(offsets_in_loop(), known.size()).first->second);
      for (const auto [from, to] : loop_.buffers) buffers_[to].offset = buffers_[from].offset;
    }

    loop_.first_buffer = in_loop_.begin;
    loop_.offsets.resize(known.size());
    while (!known.empty()) {
      auto entry = known.extract(known.begin());
      loop_.offsets[entry.mapped()] = std::move(entry.key());
    }
    for (std::size_t i = 0; i < before.size(); ++i)
      buffers_[loop_.buffers[i].to].offset = before[i];
  }

  // In units of the alignment, so 32 bits reach a terabyte.
  std::vector<std::uint32_t> offsets_in_loop() const {
    std::vector<std::uint32_t> offsets(in_loop_.size());
    for (Index id = in_loop_.begin; id < in_loop_.end; ++id) {
      offsets[id - in_loop_.begin] = buffers_[id].offset / Device::alignment;
    }
    return offsets;
  }

  Loop& loop_;
  std::vector<Allocation>& buffers_;
  std::vector<std::vector<BufferId>> first_uses_;  // By instruction.
  std::vector<std::vector<BufferId>> last_uses_;
  Range in_loop_;  // The scratch buffers of the loop's body lie within it.
  Arena arena_;
};

}  // namespace

void plan_memory(Program& program) {
  Index lasting = 0;
  Index offloaded = 0;
  for (Allocation& buffer : program.buffers) {
    if (is_scratch(buffer)) continue;
    Index& end = is_offloaded(buffer) ? offloaded : lasting;
    buffer.offset = std::exchange(end, end + aligned_bytes(buffer));
  }
  program.memory_bytes = lasting;
  for (int routine = 0; routine < routine_count; ++routine) {
    const Index end =
        ScratchPlanner(program.routines[routine], program.loops[routine], program.buffers, lasting)
            .plan();
    program.memory_bytes = std::max(program.memory_bytes, end);
  }
}

Index memory_of(const Program& program, Allocation::Kind kind) {
  Index of_kind = 0;
  Index lasting = 0;
  for (const Allocation& buffer : program.buffers) {
    if (buffer.kind == kind) of_kind += aligned_bytes(buffer);
    if (!is_scratch(buffer) && !is_offloaded(buffer)) lasting += aligned_bytes(buffer);
  }
  return kind == Allocation::Kind::scratch ? program.memory_bytes - lasting : of_kind;
}

}  // namespace plait
