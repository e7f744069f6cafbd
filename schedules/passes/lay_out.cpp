#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "core/units.h"
#include "schedules/passes/code_passes.h"

namespace plait {
namespace {

template <class K>
K* kernel_of(Step& step) {
  return std::get_if<K>(std::get_if<Kernel>(&step.work));
}

// Whether it is a slice or a join whose operands have come to share their memory.
bool has_become_view(Step& step) {
  return step.view && kernel_of<kernel::Copy>(step)->x == kernel_of<kernel::Copy>(step)->out;
}

// Whether the step is attention that a GPU runs on tensor cores, and no longer could with `x`. That
// would be slow, and in the exact mode give other bits than a layout that copies x.
bool misaligns_attention(Step& step, const Tensor& x) {
  const auto* backward = kernel_of<kernel::FlashAttentionBackward>(step);
  const auto* k =
      backward != nullptr ? &backward->forward : kernel_of<kernel::FlashAttention>(step);
  if (k == nullptr || x.type != DType::bf16) return false;
  return k->layout.head_size % 8 == 0 && k->layout.value_size % 8 == 0 &&
         (x.address % 16 != 0 || x.stride % 8 != 0);
}

// A matrix, and another place for it.
struct Move {
  Tensor from;
  Tensor to;
};

// Where the moves take `x`, if it is a rectangle of one of them.
std::optional<Tensor> moved(const Tensor& x, const std::vector<Move>& moves) {
  for (const auto& [from, to] : moves) {
    if (x.type != from.type || x.stride != from.stride || x.address < from.address) continue;
    const auto first = static_cast<Index>(x.address - from.address) / size_of(x.type);
    const Region region = {Range{0, x.rows}.shifted(first / x.stride),
                           Range{0, x.columns}.shifted(first % x.stride)};
    if (region.rows.end <= from.rows && region.columns.end <= from.columns) return to.slice(region);
  }
  return std::nullopt;
}

// Of two tensors in one buffer.
bool may_overlap(const Tensor& a, const Tensor& b) {
  const auto columns = [](const Tensor& x) {
    return Range{0, x.columns}.shifted(x.address / size_of(x.type) % x.stride);
  };
  return a.type != b.type || a.stride != b.stride || !intersect(columns(a), columns(b)).empty();
}

// Whether `next` is the columns that follow those of `x`.
bool continues(const Tensor& next, const Tensor& x) {
  return next == x.slice_columns({x.columns, x.columns + next.columns});
}

class Arranger {
 public:
  explicit Arranger(StageCode& code) : code_(code), operands_(code.buffers.size()) {
    for (std::vector<Step>* pass : passes()) {
      for (Step& step : *pass) {
        for_each_tensor(step, [&](Tensor& tensor, Access access) {
          const bool is_transferred = std::holds_alternative<Transfer>(step.work);
          operands_[tensor.buffer].push_back({&tensor, access, is_transferred, &step, pass});
        });
      }
    }
    for (const auto& [tensors, access] : {std::pair{&code.inputs, Access::write},
                                          {&code.outputs, Access::read},
                                          {&code.output_gradients, Access::write},
                                          {&code.input_gradients, Access::read}}) {
      for (Tensor& tensor : *tensors) operands_[tensor.buffer].push_back({&tensor, access, true});
    }
  }

  void run() && {
    for (const auto rule : {&Arranger::rotate_in_place, &Arranger::read_parts_where_they_are,
                            &Arranger::write_part_into_whole, &Arranger::pad_rows}) {
      for (std::vector<Step>* pass : passes()) {
        for (Step& step : *pass) {
          if (!has_become_view(step)) (this->*rule)(step);
        }
      }
    }
    for (std::vector<Step>* pass : passes()) std::erase_if(*pass, has_become_view);
  }

 private:
  struct Operand {
    Tensor* tensor = nullptr;
    Access access = Access::read;
    bool is_transferred = false;
    Step* step = nullptr;  // These two are null for what crosses a cut of the pipeline.
    const std::vector<Step>* pass = nullptr;
  };

  std::array<std::vector<Step>*, 3> passes() const {
    return {&code_.forward, &code_.backward, &code_.weight_backward};
  }

  // Whether any operand but `x` itself reads, or writes, some of its elements. A kernel that adds
  // to them counts as a writer, since all terms are in before the sum is read.
  bool has_other(Access access, const Tensor& x) const {
    return std::ranges::any_of(operands_[x.buffer], [&](const Operand& other) {
      return other.tensor != &x && (other.access == Access::read) == (access == Access::read) &&
             may_overlap(*other.tensor, x);
    });
  }

  // Moves all operands of one buffer, if each lies within one of the moves and none is transferred.
  // Otherwise it does nothing, and returns false.
  bool relocate(const std::vector<Move>& moves) {
    std::vector<Operand>& operands = operands_[moves[0].from.buffer];
    std::vector<Tensor> places;
    for (const Operand& operand : operands) {
      const std::optional<Tensor> place = moved(*operand.tensor, moves);
      if (operand.is_transferred || !place) return false;
      if (misaligns_attention(*operand.step, *place)) return false;
      places.push_back(*place);
    }
    auto place = places.begin();
    for (const Operand& operand : std::exchange(operands, {})) {
      *operand.tensor = *place++;
      operands_[operand.tensor->buffer].push_back(operand);
    }
    for (const Move& move : moves) {
      std::erase_if(operands_[move.to.buffer], [](const Operand& operand) {
        return operand.step != nullptr && has_become_view(*operand.step);
      });
    }
    return true;
  }

  void rotate_in_place(Step& step) {
    auto* fused = kernel_of<kernel::NormalizeRotateBackward>(step);
    const auto* rotate = fused != nullptr ? &fused->rotate : kernel_of<kernel::Rotate>(step);
    if (rotate != nullptr && !has_other(Access::read, rotate->x)) {
      relocate({{rotate->out, rotate->x}});
    }
  }

  // A buffer that only slices and concats write becomes views of their sources, unless a reader
  // spans two of them.
  void read_parts_where_they_are(Step& step) {
    if (!step.view) return;
    std::vector<Move> moves;
    for (const Operand& operand : operands_[kernel_of<kernel::Copy>(step)->out.buffer]) {
      if (operand.access == Access::read) continue;
      if (operand.step == nullptr || !operand.step->view) return;
      const kernel::Copy& copy = *kernel_of<kernel::Copy>(*operand.step);
      if (!moves.empty() && continues(copy.out, moves.back().from) &&
          continues(copy.x, moves.back().to)) {
        moves.back().from.columns = moves.back().to.columns += copy.x.columns;
      } else {
        moves.push_back({copy.out, copy.x});
      }
    }
    relocate(moves);
  }

  // Otherwise a part is computed where its copy would go. It must come from the same pass, or the
  // whole would hold its memory all the way from an earlier one.
  void write_part_into_whole(Step& step) {
    if (!step.view) return;
    const kernel::Copy& copy = *kernel_of<kernel::Copy>(step);
    const std::vector<Operand>& operands = operands_[copy.x.buffer];
    const auto* pass = std::ranges::find(operands, &copy.x, &Operand::tensor)->pass;
    const bool is_recent = std::ranges::all_of(operands, [&](const Operand& operand) {
      return operand.access == Access::read || operand.pass == pass;
    });
    const bool would_be_lost =
        has_other(Access::read, copy.x) && has_other(Access::write, copy.out);
    if (is_recent && !would_be_lost) relocate({{copy.x, copy.out}});
  }

  void pad_rows(Step& step) {
    const auto* kernel = std::get_if<Kernel>(&step.work);
    const kernel::Matmul* product = kernel != nullptr ? matmul_in(*kernel) : nullptr;
    if (product == nullptr) return;
    for (const Tensor* x : {&product->a, &product->b, &product->out}) {
      if (!*x || !code_.has_role(*x, Buffer::Role::temporary)) continue;
      // Long rows start on a cache line, which costs them at most an eighth more memory.
      const Index row_bytes = x->stride * size_of(x->type);
      const Index padded_bytes = round_up(row_bytes, row_bytes >= 1024 ? 128 : 16);
      if (padded_bytes == row_bytes) continue;
      Index& bytes = code_.buffers[x->buffer].bytes;
      const Tensor whole = {x->type, x->buffer, bytes / row_bytes, x->stride, x->stride};
      Tensor padded = whole;
      padded.stride = padded_bytes / size_of(x->type);
      if (relocate({{whole, padded}})) bytes = bytes_for(whole.rows, padded_bytes);
    }
  }

  StageCode& code_;
  std::vector<std::vector<Operand>> operands_;  // By buffer.
};

}  // namespace

void lay_out(StageCode& code) { Arranger(code).run(); }

}  // namespace plait
