#include "parallel/program/program.h"

#include <algorithm>

#include "core/device.h"
#include "core/mapped.h"

namespace plait {

void for_each_tensor(Instruction& instruction, const std::function<void(Tensor&, Access)>& visit) {
  if (auto* kernel = std::get_if<Kernel>(&instruction)) for_each_tensor(*kernel, visit);
  if (auto* start = std::get_if<StartTransfer>(&instruction)) {
    for_each_tensor(start->transfer, visit);
  }
}

std::vector<BufferId> buffers_of(std::vector<Instruction>& routine, Index index) {
  const auto* finish = std::get_if<FinishTransfer>(&routine[index]);
  std::vector<BufferId> buffers;
  for_each_tensor(routine[finish != nullptr ? finish->start : index],
                  [&](const Tensor& tensor, Access) { buffers.push_back(tensor.buffer); });
  return buffers;
}

bool has_rows(const Kernel& kernel) {
  bool all = true;
  for_each_tensor(kernel, [&](const Tensor& x, Access) { all = all && x.rows > 0; });
  return all;
}

Index Loop::offset_of(BufferId scratch, int turn) const {
  return offsets[offsets_of_turn[turn]][scratch - first_buffer] * Device::alignment;
}

Tensor slot_in(const std::vector<Slot>& slots, StateKind kind) {
  const auto found = std::ranges::find(slots, kind, &Slot::kind);
  return found == slots.end() ? Tensor{} : found->tensor;
}

Tensor Ports::operator[](const Input& input) const {
  const auto found = std::ranges::find(inputs, input, &Feed::input);
  return found == inputs.end() ? Tensor{} : found->tensor;
}

Tensor Program::allocate(Allocation::Kind kind, DType type, Index rows, Index columns) {
  buffers.push_back({kind, rows * columns * size_of(type)});
  return {type, static_cast<BufferId>(buffers.size()) - 1, rows, columns, columns};
}

Tensor Program::place_of(const Constant& constant) {
  for (const auto& [known, tensor] : constants) {
    if (known == constant) return tensor;
  }
  const Index size = std::ssize(constant.values);
  return constants
      .emplace_back(constant, allocate(Allocation::Kind::caches, constant.type, 1, size))
      .second;
}

Instruction Program::in_turn(Instruction instruction, const Loop& loop, int turn) const {
  for_each_tensor(instruction, [&](Tensor& tensor, Access) {
    const Allocation& buffer = buffers[tensor.buffer];
    tensor.address += buffer.kind == Allocation::Kind::scratch
                          ? loop.offset_of(tensor.buffer, turn) - buffer.offset
                          : buffer.stride * loop.micro_batches * turn;
  });
  if (auto* keep = std::get_if<KeepCounted>(&instruction))
    keep->micro_batch += loop.micro_batches * turn;
  return instruction;
}

std::vector<Group> mesh_groups(const MeshRank& here) {
  std::vector<Group> groups = mapped(all_axes, [&](Axis axis) {
    return Group{std::string(name_of(axis)), here.moved(axis, 0).rank, here.size(axis)};
  });
  groups[data_axis] = {"data", here.moved(data_axis, 0).moved(context_axis, 0).rank,
                       here.replicas()};
  // With one rank along either axis, the other's own group serves.
  const MeshRank first = here.moved(expert_axis, 0).moved(tensor_axis, 0);
  const int size = here.size(expert_axis) * here.size(tensor_axis);
  const bool is_needed = here.size(expert_axis) > 1 && here.size(tensor_axis) > 1;
  groups.push_back({"expert and tensor", is_needed ? first.rank : here.rank, is_needed ? size : 1});
  const int first_holder =
      groups[data_axis].color + here.index(expert_axis) * here.mesh.stride(expert_axis);
  groups.push_back({"expert replicas", first_holder, here.replicas() / here.size(expert_axis)});
  groups.push_back({"world", 0, here.mesh.ranks()});
  groups.push_back({"host", here.rank});
  return groups;
}

}  // namespace plait
