#pragma once

// Objectives and heads that between them take every way from logits to a loss.

#include "plait/decoder.h"
#include "plait/objective.h"

namespace plait::testing {

// Token by token, so that each chunk of logits does both passes at once.
inline const Objective lookahead = {
    "lookahead", [](const Scope& scope, const Prediction& p) {
      add_cross_entropy(scope, p);
      const Value hidden = p.hidden();
      const Value ahead = scope.call("ahead", Linear{.outputs = hidden.features()}, hidden);
      const Value log_p = log_probabilities(p.head(hidden + ahead), shift(p.targets(), 1));
      scope.add_loss("ahead_loss", log_p * shift(p.loss_mask(), 1) * -0.5F);
      scope.report("log_p", log_p);
    }};

// A token's gradient depends on its whole record, so the logits are made twice.
inline const Objective contrast = {
    "contrast",
    [](const Scope& scope, const Prediction& p) {
      const Value log_p = log_probabilities(p.output(), p.targets());
      const Value margin = sum_by_record(log_p * p.preferences()) * 0.1F;
      scope.add_loss("loss", -activate(margin, Activation::log_sigmoid));
      const Value log_z = log_sum_exp(p.output());
      scope.add_loss("spread_loss", by_token(activate(margin, Activation::tanh)) * log_z * 0.1F);
      scope.report("margin", margin);
    },
    Objective::Data::preference_pairs};

// It scores one token of each document, and makes no logits.
inline const Objective last_token = {
    "last_token", [](const Scope& scope, const Prediction& p) {
      const Value score = scope.call("score", Linear{.outputs = 1}, p.hidden());
      const Value picked = sum_by_record(score * p.last_tokens());
      scope.add_loss("loss", -activate(activate(picked, Activation::sigmoid), Activation::log));
    }};

// A focal loss, as a mean within each record. Some of the tests' records have no counted token.
inline const Objective focal = {
    "focal", [](const Scope& scope, const Prediction& p) {
      const Value log_p = log_probabilities(p.output(), p.targets());
      const Value miss = 1 - activate(log_p, Activation::exp);
      const Value counted = sum_by_record(p.loss_mask());
      scope.add_loss("loss", sum_by_record(-log_p * miss * miss) / (counted + 0.5F));
      scope.add_loss("odds_loss", miss / (2 - miss));
    }};

inline Module with_capped_logits(Module model) {
  model.target<Decoder>()->head.then("cap", [](const Scope& /*scope*/, Value logits) {
    return activate(logits * 2, Activation::tanh) * 0.5F;
  });
  return model;
}

}  // namespace plait::testing
