#include "parallel/program/routine_writer.h"

#include <map>

#include "core/error.h"

namespace plait {

void RoutineWriter::run(Kernel kernel) {
  if (const Tensor& sums = program_.ports.sums; program_.ports.is_exact()) {
    report_range_to(kernel, sums.slice_columns({sums.columns - 1, sums.columns}));
  }
  if (has_rows(kernel)) instructions_.emplace_back(kernel);
}

RoutineWriter::Pending RoutineWriter::start(int group, const Transfer& transfer) {
  if (program_.groups[group].size == 1 && group != host_group) return {};
  instructions_.emplace_back(StartTransfer{group, transfer});
  return FinishTransfer{static_cast<int>(instructions_.size()) - 1};
}

void RoutineWriter::finish(const Pending& pending) {
  if (pending) instructions_.emplace_back(*pending);
}

void RoutineWriter::repeat(Range body, BufferId buffer_count, int turns, int micro_batches) {
  if (written() != body.end + body.size()) fail("the turns of a program's loop differ in length.");
  loop_ = {.body = body, .turns = turns, .micro_batches = micro_batches};
  std::map<BufferId, BufferId> carried;
  for (Index index = body.begin; index < body.end; ++index) {
    const auto* finish = std::get_if<FinishTransfer>(&instructions_[index]);
    if (finish != nullptr && finish->start < body.begin) {
      const auto& next = std::get<FinishTransfer>(instructions_[index + body.size()]);
      loop_.transfers.push_back({next.start, finish->start});
    }
    const std::vector<BufferId> ours = buffers_of(instructions_, index);
    const std::vector<BufferId> theirs = buffers_of(instructions_, index + body.size());
    for (std::size_t operand = 0; operand < ours.size(); ++operand) {
      if (theirs.at(operand) == ours[operand] || theirs[operand] >= buffer_count) continue;
      carried[theirs[operand]] = ours[operand];
    }
  }
  for (const auto& [from, to] : carried) loop_.buffers.push_back({from, to});
}

}  // namespace plait
