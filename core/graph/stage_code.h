#pragma once

#include <functional>
#include <map>
#include <variant>
#include <vector>

#include "core/communicator.h"
#include "core/kernel.h"
#include "core/mesh.h"

namespace plait {

// What a buffer of a stage's code stands for. Only the first two are the code's own. Each
// micro-batch has its temporaries, and all share what is `derived` from the weights alone, by a
// step that runs once in a batch.
struct Buffer {
  enum class Role {
    temporary,
    derived,
    weight,
    gradient,
    input,
    cache,
    metric,
    histogram,
    constant
  };

  Role role = Role::temporary;
  int index = 0;  // Among the graph's parameters, inputs and so on, or the code's constants.
  Index bytes = 0;
};

// A row of numbers that is known when a program is compiled.
struct Constant {
  DType type = DType::f32;
  std::vector<float> values;

  bool operator==(const Constant&) const = default;
};

// Says what a temporary holds a copy of, for the host to look at.
struct ProbedPart {
  int probe = 0;  // By index in Graph::probes.
  bool is_gradient = false;
  Index first_token = 0;  // Within the micro-batch.
  Index first_feature = 0;
  int micro_batch = 0;  // Set in a program. In a loop, that of the first turn.
};

// A kernel, or a transfer among a group of ranks.
struct Step {
  // Once transfers overlap with kernels, each has two steps. They finish in the order of their
  // starts.
  enum class Phase { whole, start, finish };

  std::variant<Kernel, Transfer> work;
  int group = tensor_axis;     // Of a transfer.
  Phase phase = Phase::whole;  // Of a transfer.
  int block = 0;               // Changes where the steps of one of ZeRO's units end.
  int checkpoint = -1;         // Its node's.
  bool repeatable = false;     // Its output is cheaper to make again than to keep.
  // No pass may defer it, which would hold memory. Not all ranks of a stage need have such a step.
  bool runs_at_once = false;
  bool replicated = false;  // All tensor ranks run it on the same values, and need the same bits.
  bool view = false;        // It is a Copy that need not run if its operands can share memory.
  // If not empty, the kernel's rows are this range of input::counted_tokens, the tokens in the loss
  // mask. At run time it is cut to as many as the micro-batch has.
  Range counted;
};

void for_each_tensor(Transfer& transfer, const std::function<void(Tensor&, Access)>& visit);
void for_each_tensor(Step& step, const std::function<void(Tensor&, Access)>& visit);
void for_each_tensor(const Step& step, const std::function<void(const Tensor&, Access)>& visit);

// How the forward pass of one micro-batch and the backward pass of another take turns.
struct Turn {
  bool is_forward = false;
  Range steps;
};
using Weave = std::vector<Turn>;

// What one rank runs for one micro-batch of one pipeline stage. All ranks of a stage have the
// same collectives, though some may have no rows. No temporary is changed once it has been read,
// except among steps that run at once, and by the last pass, `lay_out`.
struct StageCode {
  std::vector<Buffer> buffers;
  std::vector<Constant> constants;
  std::map<BufferId, ProbedPart> probed;
  std::vector<Step> forward;
  std::vector<Step> backward;
  std::vector<Step> weight_backward;  // The part of `backward` that has been split off, if any.

  // What crosses the cuts before and after the stage, and the gradients that cross back.
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
  std::vector<Tensor> output_gradients;
  std::vector<Tensor> input_gradients;

  BufferId add(Buffer buffer) {
    buffers.push_back(buffer);
    return static_cast<BufferId>(buffers.size()) - 1;
  }
  // A contiguous matrix in a new buffer.
  Tensor declare(Buffer::Role role, int index, DType type, Index rows, Index columns);
  bool has_role(const Tensor& tensor, Buffer::Role role) const {
    return buffers[tensor.buffer].role == role;
  }
};

}  // namespace plait
