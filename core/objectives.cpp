// The built-in objectives, written as a user's would be.

#include <utility>

#include "plait/objective.h"

namespace plait {
namespace {

Objective with_term(Objective objective, decltype(Objective::trace) add_term) {
  objective.trace = [first = std::move(objective.trace), add_term = std::move(add_term)](
                        const Scope& scope, const Prediction& prediction) {
    first(scope, prediction);
    add_term(scope, prediction);
  };
  return objective;
}

}  // namespace

void add_cross_entropy(const Scope& scope, const Prediction& prediction) {
  scope.add_loss("loss", -log_probabilities(prediction.output(), prediction.targets()));
}

// A record is a pair, so its sum is log p(chosen) - log p(rejected).
Objective dpo(float beta) {
  const auto trace = [=](const Scope& scope, const Prediction& prediction) {
    const Value log_p = log_probabilities(prediction.output(), prediction.targets());
    const Value log_ratio = sum_by_record(log_p * prediction.preferences());
    const Value margin = (log_ratio - under_reference(log_ratio)) * beta;
    scope.add_loss("loss", -activate(margin, Activation::log_sigmoid));
    scope.report("reward_margin", margin);
    scope.report("reward_accuracy", activate(margin, Activation::step));
  };
  return {.name = "dpo",
          .trace = trace,
          .data = Objective::Data::preference_pairs,
          .has_dropout = false,
          .shares_prompts = true};
}

// Softening by T shrinks the gradient by about T², which the factor undoes.
Objective distill(float temperature, float share) {
  const auto trace = [=](const Scope& scope, const Prediction& prediction) {
    const Value logits = prediction.output();
    const Value divergence =
        kl_divergence(prediction.teacher_logits() * (1 / temperature), logits * (1 / temperature));
    Value loss = divergence * (share * temperature * temperature);
    if (share < 1) loss = loss + log_probabilities(logits, prediction.targets()) * (share - 1);
    scope.add_loss("loss", loss);
  };
  return {"distill", trace};
}

// PaLM's: it keeps the softmax's denominator near 1, so that the logits do not drift.
Objective with_z_loss(Objective objective, float coefficient) {
  if (coefficient == 0) return objective;
  return with_term(std::move(objective), [=](const Scope& scope, const Prediction& prediction) {
    const Value log_z = log_sum_exp(prediction.output());
    scope.add_loss("z_loss", log_z * log_z * coefficient);
  });
}

// The Switch Transformer's E Σ f P, averaged over samples and routers. Within one sample, f is an
// expert's share of the choices and P its mean probability. Even routing gives 1.
Objective with_balance_loss(Objective objective, float coefficient) {
  if (coefficient == 0) return objective;
  return with_term(std::move(objective), [=](const Scope& scope, const Prediction& prediction) {
    for (const auto& [probabilities, load, per_token] : prediction.routers()) {
      const float factor = coefficient * load.features() / per_token / prediction.routers().size();
      scope.add_loss("balance_loss", probabilities * load * factor, Mean::over_token_pairs);
    }
  });
}

}  // namespace plait
