#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "core/communicator.h"
#include "core/graph/graph.h"
#include "core/graph/stage_code.h"
#include "core/kernel.h"
#include "parallel/layout.h"
#include "parallel/pipeline/orders.h"

namespace plait {

// Ranks that transfer among themselves: those that give the group of one index the same color.
struct Group {
  std::string name;
  int color = 0;
  int size = 1;
};

// Program::groups starts with one for each Axis, where that of the data axis has all of a weight's
// replicas, and so spans the context axis too. Then come `expert_tensor_group`, the replicas that
// hold the same experts, all ranks, the host, and tied weights' holders.
constexpr int expert_replicas_group = expert_tensor_group + 1;
constexpr int world_group = expert_replicas_group + 1;
// Not a group of ranks: a send to it copies a tensor into an offloaded one, and a receive back.
constexpr int host_group = world_group + 1;

// The axis along which a group of only some ranks lies. Tied weights' holders are pipeline ranks.
constexpr Axis axis_of(int group) {
  if (group == expert_tensor_group) return expert_axis;
  if (group == expert_replicas_group) return data_axis;
  return group < world_group ? all_axes[group] : pipeline_axis;
}

struct StartTransfer {
  int group = 0;
  Transfer transfer;
};

struct FinishTransfer {
  int start = 0;  // The index of its StartTransfer.
};

// The next instruction is a kernel whose rows are a micro-batch's counted tokens with these
// `numbers`. It is cut down to those that the step has, or left out if there are none.
struct KeepCounted {
  int micro_batch = 0;
  Range numbers;
};

using Instruction = std::variant<Kernel, StartTransfer, FinishTransfer, KeepCounted>;

void for_each_tensor(Instruction& instruction, const std::function<void(Tensor&, Access)>& visit);

// The buffer of each of an instruction's tensors. A transfer uses its own until it is finished.
std::vector<BufferId> buffers_of(std::vector<Instruction>& routine, Index index);

// With fewer tokens than tensor ranks, sequence parallelism leaves some ranks none.
bool has_rows(const Kernel& kernel);

// The parts of a program that can be run. Those that it has no use for are empty.
enum class Routine {
  publish,    // Spreads weights that have been loaded to the data ranks that hold copies.
  gradients,  // Forward and backward over the batch. Leaves the gradients, their norm and the loss.
  update,     // One step of the optimizer.
  evaluate,   // Forward over the batch. Leaves the loss.
  prefill,    // Reads a run of prompt tokens into the caches.
  decode,     // Reads one token per sample, and leaves the next one's logits.
};
constexpr int routine_count = 6;

// A buffer's place in the rank's one block of device memory, or if it is `offloaded`, in its one
// block of the host's.
struct Allocation {
  // All but `scratch` last for the whole run.
  enum class Kind { weights, gradients, optimizer, feeds, caches, scratch, offloaded };
  static constexpr int kind_count = 7;

  Kind kind = Kind::scratch;
  Index bytes = 0;
  Index offset = 0;
  Index stride = 0;  // Of a feed: the bytes from one micro-batch to the next.
};

// Instructions of a routine that run several times, each turn for later micro-batches. This keeps
// a program's size free of the number of micro-batches.
struct Loop {
  // Of a buffer or a transfer that one turn starts and the next one ends: the names by which the
  // body starts it, and ends it. The first turn finds the latter left by what precedes the loop.
  struct Carry {
    int from = 0;
    int to = 0;
  };

  Range body;
  int turns = 0;          // 0: the routine has no loop.
  int micro_batches = 0;  // How far each turn advances.
  std::vector<Carry> buffers;
  std::vector<Carry> transfers;  // By their StartTransfer.

  // Scratch memory is planned as if every turn were written out, so a buffer may lie elsewhere in
  // each. Turns that agree share one list of offsets. It starts at `first_buffer`, and counts in
  // units of Device::alignment.
  BufferId first_buffer = 0;
  std::vector<std::vector<std::uint32_t>> offsets;
  std::vector<int> offsets_of_turn;

  Index offset_of(BufferId scratch, int turn) const;
  // Those that the routine runs beyond the ones that its instructions name.
  Index repeated_micro_batches() const { return Index{micro_batches} * std::max(0, turns - 1); }
};

// One of the optimizer's tensors for some weights.
struct Slot {
  StateKind kind;
  Tensor tensor;
};

// Null if there is no such slot.
Tensor slot_in(const std::vector<Slot>& slots, StateKind kind);

// A rectangle of a parameter whose state this rank keeps, as contiguous tensors.
struct Shard {
  int parameter = 0;
  Region region;
  // In nf4, `weight` has the words of the region's rows, or of its one row those from this one on.
  Index first_word = 0;
  bool primary = false;   // Of the ranks that hold each element, exactly one has this set.
  Tensor weight;          // In full precision if checkpoints store it.
  Tensor rounded_weight;  // The bf16 copy that kernels read, if there is one.
  Tensor gradient;        // These two are null unless the parameter is trained.
  std::vector<Slot> slots;
};

// Where a program meets the host.
struct Ports {
  struct Feed {
    Input input;
    Tensor tensor;  // One micro-batch after another.
  };

  Index micro_batch_tokens = 0;
  Range positions;  // Those of each sample that this rank is fed.
  // These four are the Graph's.
  std::vector<Feed> inputs;
  std::vector<Metric> metrics;
  std::vector<Histogram> histograms;
  std::vector<std::string> scores;
  Tensor rates;   // fp32 [1, 3]: the learning rate, 1 - beta1^t and 1 - beta2^t.
  Tensor totals;  // fp64: each of the metrics, and then the squared gradient norm.
  // What kernels add those up in: `totals` itself, or in the exact mode a row of int64 that
  // kernel::RoundTotals turns into it.
  Tensor sums;
  Tensor bins;    // int64, with a row for each histogram.
  Tensor logits;  // fp32 [samples, vocabulary], after `decode`.

  // Only in the exact mode, whose losses and gradients are sums over the tokens, and not means.
  Tensor gradient_step;  // One fp32: the mean gradient that an int64's 1 stands for.
  float gradient_steps_per_unit = 0;

  bool is_exact() const { return sums.type == DType::i64; }
  // Null if the program has no such input.
  Tensor operator[](const Input& input) const;
};

// The instructions of a routine that do one pipeline action.
struct ActionSpan {
  Action action;
  Range instructions;
};

// Everything that one rank runs, with no memory behind it yet.
struct Program {
  MeshRank here;
  std::vector<Group> groups;
  std::vector<Parameter> parameters;  // Of the whole model.
  std::vector<Shard> shards;
  Ports ports;
  std::vector<std::pair<Constant, Tensor>> constants;
  std::array<std::vector<Instruction>, routine_count> routines;
  std::array<Loop, routine_count> loops;
  std::vector<ActionSpan> actions;  // Of Routine::gradients, in order, with a loop's first turn.
  std::map<BufferId, ProbedPart> probed;
  std::vector<Allocation> buffers;
  BufferId borrowed_buffers = 0;  // So many of the first are another program's, and take no room.
  Index memory_bytes = 0;         // On the device.

  std::vector<Instruction>& operator[](Routine id) { return routines[static_cast<int>(id)]; }
  const std::vector<Instruction>& operator[](Routine id) const {
    return routines[static_cast<int>(id)];
  }
  Loop& loop(Routine id) { return loops[static_cast<int>(id)]; }
  const Loop& loop(Routine id) const { return loops[static_cast<int>(id)]; }

  Tensor allocate(Allocation::Kind kind, DType type, Index rows, Index columns);
  bool is_offloaded(const Tensor& x) const {
    return x.buffer != no_buffer && buffers[x.buffer].kind == Allocation::Kind::offloaded;
  }
  // Equal constants share one tensor.
  Tensor place_of(const Constant& constant);
  // An instruction of a planned loop's body, with its tensors moved to where `turn` has them.
  Instruction in_turn(Instruction instruction, const Loop& loop, int turn) const;
};

// The groups that every program has, up to the host.
std::vector<Group> mesh_groups(const MeshRank& here);

// The sizes that a decoding program is compiled for.
struct DecodingShape {
  int samples = 1;
  int prefill_tokens = 1;  // Per sample, in one run of Routine::prefill.
  int capacity = 1;        // Positions per sample. Every position that is fed must be below it.
};

// Gives every buffer its offset, and the program its size. A scratch buffer lives from its first
// use to its last, so this is also what frees activations and ZeRO's gathered weights.
void plan_memory(Program& program);

// A planned program's bytes of one kind. Scratch counts at its peak.
Index memory_of(const Program& program, Allocation::Kind kind);

// One numbered line per instruction of a program whose memory is planned. A tensor is named by the
// kind of its memory and its offset in bytes there.
std::string to_string(const Program& program);

}  // namespace plait
