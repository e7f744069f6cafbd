#include "parallel/program/program.h"

#include "core/graph/stage_code.h"

namespace plait {

void for_each_tensor(Instruction& instruction, const std::function<void(Tensor&, Access)>& visit) {
  if (auto* kernel = std::get_if<Kernel>(&instruction)) for_each_tensor(*kernel, visit);
  if (auto* start = std::get_if<StartTransfer>(&instruction)) {
    for_each_tensor(start->transfer, visit);
  }
}

bool has_rows(const Kernel& kernel) {
  bool all = true;
  for_each_tensor(kernel, [&](const Tensor& x, Access) { all = all && x.rows > 0; });
  return all;
}

Tensor Program::allocate(Allocation::Kind kind, DType type, Index rows, Index columns) {
  buffers.push_back({kind, rows * columns * size_of(type)});
  return {type, static_cast<BufferId>(buffers.size()) - 1, rows, columns, columns};
}

void RoutineWriter::run(const Kernel& kernel) {
  if (has_rows(kernel)) instructions_.emplace_back(kernel);
}

RoutineWriter::Pending RoutineWriter::start(int axis, const Transfer& transfer) {
  if (program_.axes[axis].size == 1) return {};
  instructions_.emplace_back(StartTransfer{axis, transfer});
  return FinishTransfer{static_cast<int>(instructions_.size()) - 1};
}

void RoutineWriter::finish(const Pending& pending) {
  if (pending) instructions_.emplace_back(*pending);
}

std::vector<Axis> mesh_axes(const Layout& layout, const Coordinates& here) {
  return {{"world", 0, layout.ranks()},
          {"data", here.pipeline * layout.tensor + here.tensor, layout.data},
          {"pipeline", here.data * layout.tensor + here.tensor, layout.pipeline},
          {"tensor", here.pipeline * layout.data + here.data, layout.tensor}};
}

}  // namespace plait
