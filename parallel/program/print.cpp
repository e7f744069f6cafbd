#include "core/graph/print.h"

#include <algorithm>
#include <span>

#include <fmt/format.h>

#include "core/device.h"
#include "parallel/program/program.h"

namespace plait {
namespace {

constexpr std::string_view routine_names[routine_count] = {"publish",  "gradients", "update",
                                                           "evaluate", "prefill",   "decode"};
constexpr std::string_view kind_names[Allocation::kind_count] = {
    "weights", "gradients", "optimizer", "ports", "caches", "scratch", "host"};

// By buffer: its kind's name, and its offset as if each kind had a memory of its own.
std::vector<std::pair<std::string_view, Index>> places_of(const Program& program) {
  const Index scratch_start = program.memory_bytes - memory_of(program, Allocation::Kind::scratch);
  std::vector<std::pair<std::string_view, Index>> places;
  std::array<Index, Allocation::kind_count> ends{};
  for (const Allocation& buffer : program.buffers) {
    const auto kind = static_cast<int>(buffer.kind);
    const bool scratch = buffer.kind == Allocation::Kind::scratch;
    places.emplace_back(kind_names[kind],
                        scratch ? std::max<Index>(0, buffer.offset - scratch_start) : ends[kind]);
    ends[kind] += round_up(buffer.bytes, Device::alignment);
  }
  const Ports& ports = program.ports;
  for (const auto& [input, tensor] : ports.inputs) places[tensor.buffer] = {input.name, 0};
  places[ports.rates.buffer] = {"rates", 0};
  places[ports.totals.buffer] = {"totals", 0};
  return places;
}

std::string instruction_text(const Instruction& instruction, const Program& program,
                             const TensorNamer& name) {
  if (const auto* kernel = std::get_if<Kernel>(&instruction)) return to_string(*kernel, name);
  if (const auto* start = std::get_if<StartTransfer>(&instruction)) {
    return fmt::format("start {} {}", program.groups[start->group].name,
                       to_string(start->transfer, name));
  }
  if (const auto* keep = std::get_if<KeepCounted>(&instruction)) {
    return fmt::format("keep counted tokens {} to {} of micro-batch {}", keep->numbers.begin,
                       keep->numbers.end - 1, keep->micro_batch);
  }
  return fmt::format("finish {}", std::get<FinishTransfer>(instruction).start);
}

}  // namespace

std::string to_string(const Program& program) {
  const TensorNamer name = [places = places_of(program)](const Tensor& tensor) {
    const auto& [memory, offset] = places[tensor.buffer];
    return fmt::format("{}+{}", memory, offset + tensor.address);
  };
  std::string text;
  for (int routine = 0; routine < routine_count; ++routine) {
    const std::vector<Instruction>& instructions = program.routines[routine];
    if (!instructions.empty()) text += fmt::format("{}\n", routine_names[routine]);
    const Loop& loop = program.loops[routine];
    std::span<const ActionSpan> actions;
    if (routine == static_cast<int>(Routine::gradients)) actions = program.actions;
    for (Index index = 0; index < std::ssize(instructions); ++index) {
      if (loop.turns > 0 && index == loop.body.begin) {
        text += fmt::format("  repeat {} to {} in {} turns, each {} micro-batches on\n", index,
                            loop.body.end - 1, loop.turns, loop.micro_batches);
      }
      for (; !actions.empty() && actions[0].instructions.begin == index;
           actions = actions.subspan(1)) {
        text += fmt::format("  {}\n", to_string(actions[0].action));
      }
      const Instruction instruction = loop.body.contains(index)
                                          ? program.in_turn(instructions[index], loop, 0)
                                          : instructions[index];
      text += fmt::format("{:>8}  {}\n", index, instruction_text(instruction, program, name));
    }
  }
  return text;
}

}  // namespace plait
