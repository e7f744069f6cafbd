#include <map>
#include <tuple>
#include <utility>

#include "schedules/passes/code_passes.h"

namespace plait {
namespace {

using namespace kernel;
using Role = Buffer::Role;

// Tells the operands of a stage's code apart. Each use of a weight has a buffer of its own.
using Key = std::tuple<bool, int, std::uintptr_t, Index, Index>;

Key key_of(const StageCode& code, const Tensor& x) {
  const bool is_weight = code.has_role(x, Role::weight);
  return {is_weight, is_weight ? code.buffers[x.buffer].index : x.buffer, x.address, x.rows,
          x.columns};
}

// A kernel that prepares an operand of `user`, and runs whenever that does.
Step step_before(const Step& user, const Kernel& kernel) {
  return {.work = kernel, .block = user.block, .runs_at_once = user.runs_at_once};
}

class Fp8Rewriter {
 public:
  Fp8Rewriter(StageCode& code, const Graph& graph, bool keeps_weights)
      : code_(code), graph_(graph), keeps_weights_(keeps_weights) {}

  void run() && {
    for (std::vector<Step>* pass : {&code_.forward, &code_.backward}) {
      pass_ = pass;
      for (Step& step : std::exchange(*pass, {})) {
        step_ = &step;
        auto* kernel = std::get_if<Kernel>(&step.work);
        if (const auto* k = std::get_if<Matmul>(kernel); k != nullptr && is_in_fp8(*k)) {
          *kernel = scaled(*k);
        } else if (auto* k = std::get_if<GroupedMatmul>(kernel); k != nullptr && is_in_fp8(*k)) {
          round_operands(*k);
        }
        pass->push_back(step);
      }
    }
  }

 private:
  // Where a Quantize stands.
  struct Place {
    std::vector<Step>* pass = nullptr;
    std::size_t index = 0;

    Step& step() const { return (*pass)[index]; }
    Quantize& kernel() const {
      auto& any = std::get<Kernel>(step().work);
      auto* routed = std::get_if<QuantizeRouted>(&any);
      return routed != nullptr ? *routed : std::get<Quantize>(any);
    }
  };

  bool is_in_fp8(const Matmul& k) const {
    const Buffer& buffer = code_.buffers[(k.transpose_a ? k.out : k.b).buffer];
    return (buffer.role == Role::weight || buffer.role == Role::gradient) &&
           multiplies_in_fp8(graph_.summation, graph_.parameters[buffer.index]);
  }

  ScaledMatmul scaled(Matmul k) {
    const Fp8Matrix a = k.transpose_a ? down(k.a, k.leaves, /*has_blocks=*/false) : across(k.a);
    const Fp8Matrix b = k.transpose_a ? down(k.b, k.leaves, /*has_blocks=*/true)
                                      : weight(k.b, /*transposed=*/!k.transpose_b);
    k.a = a.values;
    k.b = b.values;
    k.transpose_a = false;
    k.transpose_b = true;
    return {k, a.scales, b.scales};
  }

  // The experts' products have no kernel in fp8, so they take the same values in bf16.
  void round_operands(GroupedMatmul& k) {
    const auto rounded = [&](const Tensor& x, Fp8Matrix Quantize::* way, bool has_blocks) {
      Fp8Matrix& out = activation(QuantizeRouted{{x}, k.routing}, x).*way;
      if (!out.values) out = {wide(Role::temporary, x), {}, has_blocks};
      return out.values;
    };
    k.a = rounded(k.a, k.transpose_a ? &Quantize::down : &Quantize::across, /*has_blocks=*/false);
    if (k.transpose_a) {
      k.b = rounded(k.b, &Quantize::down, /*has_blocks=*/true);
      return;
    }
    Fp8Matrix& out = of_weight(k.b, /*transposed=*/false).across;
    if (!out.values) out = {wide(role_for(k.b), k.b), {}, /*has_blocks=*/true};
    k.b = out.values;
  }

  Fp8Matrix across(const Tensor& x) {
    Fp8Matrix& out = activation(Quantize{x}, x).across;
    if (!out.values) out = narrow(Role::temporary, x.rows, x.columns, /*has_blocks=*/false);
    return out;
  }

  Fp8Matrix down(const Tensor& x, const Leaves& leaves, bool has_blocks) {
    Quantize& k = activation(Quantize{x}, x);
    k.leaves = leaves;
    if (!k.down.values) {
      k.down = narrow(Role::temporary, x.columns, k.leaf_count() * fp8_block, has_blocks);
    }
    return k.down;
  }

  Fp8Matrix weight(const Tensor& x, bool transposed) {
    Quantize& k = of_weight(x, transposed);
    Fp8Matrix& out = transposed ? k.down : k.across;
    const auto [rows, columns] =
        transposed ? std::pair(x.columns, x.rows) : std::pair(x.rows, x.columns);
    if (!out.values) out = narrow(role_for(x), rows, columns, /*has_blocks=*/true);
    return out;
  }

  // One kernel quantizes an activation in both ways, where it is first needed. So of a layer's
  // input, the backward pass needs only 8 bits.
  Quantize& activation(const Kernel& fresh, const Tensor& x) {
    Place& place = activations_[key_of(code_, x)];
    if (place.pass == nullptr) place = append(fresh);
    return place.kernel();
  }

  Quantize& of_weight(const Tensor& x, bool transposed) {
    Place& place = weights_[{key_of(code_, x), transposed}];
    const bool is_at_hand = place.pass == pass_ && place.step().block == step_->block;
    if (place.pass == nullptr || (role_for(x) == Role::temporary && !is_at_hand)) {
      place = append(Quantize{x});
    }
    return place.kernel();
  }

  // Keeping a copy of a weight in nf4 would cost more than nf4 saves.
  Role role_for(const Tensor& weight) const {
    return keeps_weights_ && weight.type != DType::nf4 ? Role::derived : Role::temporary;
  }

  Place append(const Kernel& kernel) {
    pass_->push_back(step_before(*step_, kernel));
    return {pass_, pass_->size() - 1};
  }

  Tensor wide(Role role, const Tensor& shape) {
    return code_.declare(role, 0, DType::bf16, shape.rows, shape.columns);
  }

  // cuBLASLt wants a row of the blocks' scales to fill whole vectors.
  Fp8Matrix narrow(Role role, Index rows, Index columns, bool has_blocks) {
    const Index depth = columns / fp8_block;
    return {code_.declare(role, 0, DType::fp8, rows, columns),
            has_blocks ? code_.declare(role, 0, DType::f32, rows / fp8_block, round_up(depth, 4))
                             .slice_columns({0, depth})
                       : code_.declare(role, 0, DType::f32, depth, rows),
            has_blocks};
  }

  StageCode& code_;
  const Graph& graph_;
  bool keeps_weights_;
  std::vector<Step>* pass_ = nullptr;
  const Step* step_ = nullptr;
  std::map<Key, Place> activations_;
  std::map<std::pair<Key, bool>, Place> weights_;
};

// Whether the kernel is better off reading nf4 itself than a widened copy.
bool reads_nf4(const Kernel& kernel, const Tuning& tuning) {
  const Matmul* product = matmul_in(kernel);
  if (product == nullptr) return std::holds_alternative<Copy>(kernel);
  const Routing* routing = routing_in(kernel);
  const bool is_overflow = routing != nullptr && routing->first > 0;
  const Index rows = routing != nullptr ? routing->expected_of_one() : product->a.rows;
  return !tuning.widens_nf4 || (product->has_few_rows(rows) && !is_overflow);
}

}  // namespace

void multiply_in_fp8(StageCode& code, const Graph& graph, bool keeps_weights) {
  if (graph.summation.in_fp8) Fp8Rewriter(code, graph, keeps_weights).run();
}

void widen_nf4(StageCode& code, const BatchSpec& spec) {
  for (std::vector<Step>* pass : {&code.forward, &code.backward}) {
    std::map<std::pair<Key, int>, Tensor> copies;  // By weight and block.
    for (Step& step : std::exchange(*pass, {})) {
      for_each_tensor(step, [&](Tensor& x, Access) {
        if (x.type != DType::nf4 || reads_nf4(std::get<Kernel>(step.work), spec.tuning)) return;
        Tensor& copy = copies[{key_of(code, x), step.block}];
        if (!copy) {
          copy = code.declare(Role::temporary, 0, spec.precision, x.rows, x.columns);
          pass->push_back(step_before(step, Copy{x, copy}));
        }
        x = copy;
      });
      pass->push_back(step);
    }
  }
}

}  // namespace plait
