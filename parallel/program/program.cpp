#include "parallel/program/program.h"

#include <algorithm>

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

Tensor Ports::operator[](const Input& input) const {
  const auto found = std::ranges::find(inputs, input.name, &Feed::name);
  return found == inputs.end() ? Tensor{} : found->tensor;
}

Tensor Program::allocate(Allocation::Kind kind, DType type, Index rows, Index columns) {
  buffers.push_back({kind, rows * columns * size_of(type)});
  return {type, static_cast<BufferId>(buffers.size()) - 1, rows, columns, columns};
}

void RoutineWriter::run(const Kernel& kernel) {
  if (has_rows(kernel)) instructions_.emplace_back(kernel);
}

RoutineWriter::Pending RoutineWriter::start(int group, const Transfer& transfer) {
  if (program_.groups[group].size == 1) return {};
  instructions_.emplace_back(StartTransfer{group, transfer});
  return FinishTransfer{static_cast<int>(instructions_.size()) - 1};
}

void RoutineWriter::finish(const Pending& pending) {
  if (pending) instructions_.emplace_back(*pending);
}

std::vector<Group> mesh_groups(const MeshRank& here) {
  std::vector<Group> groups;
  groups.reserve(world_group + 1);
  for (const Axis axis : all_axes) {
    groups.push_back({std::string(name_of(axis)), here.moved(axis, 0).rank, here.size(axis)});
  }
  groups.push_back({"world", 0, here.mesh.ranks()});
  return groups;
}

}  // namespace plait
