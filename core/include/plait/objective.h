#pragma once

// What a model is trained to do. An objective is traced right after the model, from the same
// values and layers, so it too is written for one device and is right on every layout.

#include <functional>
#include <string>
#include <vector>

#include "plait/model.h"

namespace plait {

// What one of a model's Routers has worked out. Both values have a feature for each expert.
struct RouterOutput {
  Value probabilities;
  Value load;  // How many tokens of this token's sample chose each expert. It has no gradient.
  int per_token = 0;
};

// The model's output, and the batch that it is scored against. Each value has a row for each token.
class Prediction {
 public:
  // Usually the logits.
  Value output() const { return output_; }
  // The head is the model's last Linear, with whatever follows it token by token, such as a soft
  // cap. These give its input, and apply it to another, with the same weights.
  Value hidden() const;
  Value head(Value hidden) const;
  const std::vector<RouterOutput>& routers() const;

  // Ids: those that the model is given, and those that it should predict.
  Value tokens() const;
  Value targets() const;
  // The next three have one feature. 1 where the target counts in the loss, and else 0.
  Value loss_mask() const;
  // 1 at the last token of each document, and else 0.
  Value last_tokens() const;
  // 1 in a pair's chosen document, and -1 in its rejected one. Only for Data::preference_pairs.
  Value preferences() const;

  // The logits of the model that `distill.teacher` names. It is frozen, and has no dropout.
  Value teacher_logits() const;

 private:
  friend class Tracer;
  explicit Prediction(Value output) : output_(output) {}

  Value output_;
};

// Gives each token what `x` has so many `tokens` later in its document, or 0 past either end. `x`
// is one of a Prediction's ids or masks.
Value shift(Value x, int tokens);

// log softmax(logits)[target], and the logarithm of that softmax's denominator. Each has one fp32
// feature, and is 0 for a token that does not count. Logits that come from a head are made and
// dropped a few tokens at a time, and only for the tokens that count.
Value log_probabilities(Value logits, Value targets);
Value log_sum_exp(Value logits);
// KL(softmax(teacher_logits) ‖ softmax(logits)), likewise. Only `logits` get a gradient.
Value kl_divergence(Value teacher_logits, Value logits);

// From a row for each token to a row for each record, in fp32. A record is a document, or a
// preference pair with both of its documents. To pick one token's row, multiply by a mask first.
Value sum_by_record(Value x);
// Gives each token its record's row.
Value by_token(Value by_record);

// What `by_record`, of one feature, is under the reference: the weights that the run began with, or
// `dpo.reference`. That is worked out once, before the first step. Only for Data::preference_pairs.
Value under_reference(Value by_record);

// Adds `loss`, the mean of -log p(target).
void add_cross_entropy(const Scope& scope, const Prediction& prediction);

struct Objective {
  // What a batch holds.
  enum class Data {
    next_tokens,       // Each target is the next token.
    masked_tokens,     // Some tokens are hidden from the model, and are the targets.
    preference_pairs,  // Each record has a chosen and a rejected document, which share a sample.
  };

  std::string name;  // For `train.objective`, in lower case.
  // Calls scope.add_loss("loss", ...), and perhaps adds further terms and reports. Its own layers
  // are trained and saved with the model's, under the path "objective", and are never exported.
  std::function<void(const Scope& scope, const Prediction& prediction)> trace;
  Data data = Data::next_tokens;
  bool has_dropout = true;  // Otherwise the model has only the dropout that the config asks for.
  // For pairs: the tokens that both documents start with, and that count in neither, are run once,
  // as part of the chosen one. The rejected one attends to them, and its scores stay as they are.
  bool shares_prompts = false;

  static const Objective causal;
  static const Objective masked;
};

inline const Objective Objective::causal = {"causal", add_cross_entropy};
inline const Objective Objective::masked = {"masked", add_cross_entropy, Data::masked_tokens};

// Direct preference optimization (Rafailov et al., 2023), which reports `reward_margin` and
// `reward_accuracy`.
Objective dpo(float beta);
// Distillation (Hinton et al., 2015). The rest of the loss, beyond `share`, is the cross-entropy.
Objective distill(float temperature, float share);

// Each adds a term to an objective, unless its coefficient is 0: `z_loss`, and for a model with
// routers `balance_loss`.
Objective with_z_loss(Objective objective, float coefficient);
Objective with_balance_loss(Objective objective, float coefficient);

}  // namespace plait
