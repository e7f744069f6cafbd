#include "parallel/program/memory_plan.h"

#include <algorithm>
#include <map>

#include "core/byte_count.h"
#include "core/device.h"

namespace plait {
namespace {

bool is_scratch(const Allocation& buffer) { return buffer.kind == Allocation::Kind::scratch; }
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
    end_ = bytes_for(offset + bytes, 1);
    return offset;
  }

  void join_next(Gaps::iterator gap) {
    const auto next = gaps_.find(gap->first + gap->second);
    if (next != gaps_.end()) gap->second += gaps_.extract(next).mapped();
  }

  Gaps gaps_;
  Index end_;
};

// Returns where the routine's scratch memory ends.
Index plan_routine(std::vector<Instruction>& routine, std::vector<Allocation>& buffers,
                   Index start) {
  // A transfer uses its buffers until it is finished.
  const auto for_each_scratch = [&](std::size_t index, const auto& visit) {
    const auto* finish = std::get_if<FinishTransfer>(&routine[index]);
    for_each_tensor(routine[finish ? finish->start : index], [&](const Tensor& tensor, Access) {
      const Allocation& buffer = buffers[tensor.buffer];
      if (is_scratch(buffer) && buffer.bytes > 0) visit(tensor.buffer);
    });
  };
  std::vector<int> uses_left(buffers.size());
  for (std::size_t index = 0; index < routine.size(); ++index) {
    for_each_scratch(index, [&](BufferId id) { ++uses_left[id]; });
  }

  Arena arena(start);
  std::vector<bool> placed(buffers.size());
  for (std::size_t index = 0; index < routine.size(); ++index) {
    for_each_scratch(index, [&](BufferId id) {
      if (!placed[id]) buffers[id].offset = arena.take(aligned_bytes(buffers[id]));
      placed[id] = true;
    });
    for_each_scratch(index, [&](BufferId id) {
      if (--uses_left[id] == 0) arena.give_back(buffers[id].offset, aligned_bytes(buffers[id]));
    });
  }
  return arena.end();
}

}  // namespace

void plan_memory(Program& program) {
  Index lasting = 0;
  for (Allocation& buffer : program.buffers) {
    if (is_scratch(buffer)) continue;
    buffer.offset = lasting;
    lasting += aligned_bytes(buffer);
  }
  program.memory_bytes = lasting;
  for (std::vector<Instruction>& routine : program.routines) {
    program.memory_bytes =
        std::max(program.memory_bytes, plan_routine(routine, program.buffers, lasting));
  }
}

std::array<Index, Allocation::kind_count> memory_by_kind(const Program& program) {
  std::array<Index, Allocation::kind_count> bytes{};
  Index lasting = 0;
  for (const Allocation& buffer : program.buffers) {
    if (is_scratch(buffer)) continue;
    bytes[static_cast<int>(buffer.kind)] += aligned_bytes(buffer);
    lasting += aligned_bytes(buffer);
  }
  bytes[static_cast<int>(Allocation::Kind::scratch)] = program.memory_bytes - lasting;
  return bytes;
}

}  // namespace plait
