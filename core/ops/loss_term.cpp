#include "core/ops/loss_term.h"

#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "core/graph/emitter.h"
#include "core/graph/tracer.h"

namespace plait {
namespace {

// Like the cross-entropy, a term is computed with its gradient, in the backward pass. Validation
// and generation leave it out.
class LossTermOp : public Op {
 public:
  explicit LossTermOp(int loss) : loss_(loss) {}

  std::string_view name() const override { return "loss_term"; }

  Signature place(const std::vector<Placement>& /*given*/) const override {
    return {{Placement::replicated()}, {}, /*regroups_features=*/true};
  }

  Backward emit(Emitter& /*emitter*/) const override {
    return [this](Emitter& emitter, Tensor /*none*/) {
      const Tensor x = emitter.input(0);
      const Tensor dx = emitter.needs_gradient(0) ? emitter.like(x) : Tensor{};
      emitter.run(kernel::WeightedSum{x, emitter.feed(input::loss_weights), emitter.metric(loss_),
                                      dx, emitter.loss_grid()});
      emitter.add_gradient(0, dx);
    };
  }

 private:
  int loss_;
};

}  // namespace

bool is_metric_name(std::string_view name) {
  constexpr std::array taken = {"step",   "loss",         "grad_norm", "lr",
                                "tflops", "tokens_per_s", "epoch",     "peak_memory_bytes",
                                "tasks",  "batch_tokens", "skipped",   "state_hash",
                                "losses"};
  return !name.empty() && std::ranges::count(taken, name) == 0 && !name.starts_with("val_") &&
         name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") == name.npos;
}

void Scope::add_loss(std::string_view name, Value terms) const {
  tracer_->require_activation(terms);
  tracer_->require(is_metric_name(name) && name.ends_with("_loss"),
                   fmt::format("it calls a loss '{}'. Use lower-case letters, digits and _, end "
                               "with _loss, and leave val_loss to the validation",
                               name));
  const int loss = tracer_->graph().declare(Metric{std::string(name)});
  tracer_->apply_multi(std::make_shared<LossTermOp>(loss), {terms}, {});
}

}  // namespace plait
