#pragma once

#include <array>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "core/communicator.h"
#include "core/graph/graph.h"
#include "core/kernel.h"
#include "parallel/layout.h"
#include "parallel/pipeline/action.h"

namespace plait {

// Ranks that transfer among themselves: those that give the group of one index the same color.
struct Group {
  std::string name;
  int color = 0;
  int size = 1;
};

// Program::groups starts with one for each Axis. Then come all ranks, and tied weights' holders.
constexpr int world_group = all_axes.size();

// The axis along which a group other than the world lies. Tied weights' holders are pipeline ranks.
constexpr Axis axis_of(int group) { return group < world_group ? all_axes[group] : pipeline_axis; }

struct StartTransfer {
  int group = 0;
  Transfer transfer;
};

struct FinishTransfer {
  int start = 0;  // The index of its StartTransfer.
};

using Instruction = std::variant<Kernel, StartTransfer, FinishTransfer>;

void for_each_tensor(Instruction& instruction, const std::function<void(Tensor&, Access)>& visit);

// With fewer tokens than tensor ranks, sequence parallelism leaves some ranks none.
bool has_rows(const Kernel& kernel);

// The straight-line parts of a program. Those that it has no use for are empty.
enum class Routine {
  publish,    // Spreads weights that have been loaded to the data ranks that hold copies.
  gradients,  // Forward and backward over the batch. Leaves the gradients, their norm and the loss.
  update,     // One AdamW step.
  evaluate,   // Forward over the batch. Leaves the loss.
  prefill,    // Reads a run of prompt tokens into the caches.
  decode,     // Reads one token per sample, and leaves the next one's logits.
};
constexpr int routine_count = 6;

// A buffer's place in the rank's one block of device memory.
struct Allocation {
  // All but `scratch` last for the whole run.
  enum class Kind { weights, gradients, optimizer, feeds, caches, scratch };
  static constexpr int kind_count = 6;

  Kind kind = Kind::scratch;
  Index bytes = 0;
  Index offset = 0;
};

// A rectangle of a parameter whose state this rank keeps, as contiguous tensors.
struct Shard {
  int parameter = 0;
  Region region;
  bool primary = false;   // Of the ranks that hold each element, exactly one has this set.
  Tensor weight;          // In full precision if the program trains.
  Tensor rounded_weight;  // The bf16 copy that kernels read, if there is one.
  Tensor gradient;        // These three are left out unless the parameter is trained.
  Tensor first_moment;
  Tensor second_moment;
};

// Where a program meets the host.
struct Ports {
  struct Feed {
    std::string_view name;
    Tensor tensor;  // One micro-batch after another.
  };

  std::vector<Feed> inputs;         // As in Graph::inputs.
  std::vector<std::string> losses;  // As in Graph::losses.
  Tensor rates;                     // As kernel::AdamW has them.
  Tensor totals;                    // fp64: each of the losses, and then the squared gradient norm.
  Tensor logits;                    // fp32 [samples, vocabulary], after `decode`.

  // Left out if the program has no such input.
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
  std::array<std::vector<Instruction>, routine_count> routines;
  std::vector<ActionSpan> actions;  // Of Routine::gradients, in order.
  std::vector<Allocation> buffers;
  Index memory_bytes = 0;

  std::vector<Instruction>& operator[](Routine id) { return routines[static_cast<int>(id)]; }
  const std::vector<Instruction>& operator[](Routine id) const {
    return routines[static_cast<int>(id)];
  }
  Tensor allocate(Allocation::Kind kind, DType type, Index rows, Index columns);
};

// Appends to one routine of a program.
class RoutineWriter {
 public:
  // What is to be finished later. Empty for a transfer within a group of one.
  using Pending = std::optional<FinishTransfer>;

  RoutineWriter(Program& program, Routine routine)
      : program_(program), instructions_(program[routine]) {}

  Program& program() { return program_; }
  Index written() const { return std::ssize(instructions_); }

  // Leaves out a kernel that has no rows.
  void run(const Kernel& kernel);
  // In a group of one rank, the transfer must be in place.
  Pending start(int group, const Transfer& transfer);
  void finish(const Pending& pending);
  void run(int group, const Transfer& transfer) { finish(start(group, transfer)); }
  // Sums `x` in place.
  void sum(int group, const Tensor& x) { run(group, {Transfer::Kind::all_reduce, x, x}); }

 private:
  Program& program_;
  std::vector<Instruction>& instructions_;
};

// The groups that every program has: one along each axis, and the world.
std::vector<Group> mesh_groups(const MeshRank& here);

}  // namespace plait
