// Multi-token prediction: beside the next token, any family also learns the one after it. The layer
// that looks ahead belongs to the objective, so an export is the plain model.
//
//   multi_token train train.objective=multi_token model.type=llama

#include <plait/main.h>
#include <plait/objective.h>

namespace {

using plait::Value;

constexpr float ahead_weight = 0.3F;

void multi_token(const plait::Scope& scope, const plait::Prediction& prediction) {
  add_cross_entropy(scope, prediction);

  // As in Medusa, one residual layer turns each hidden state into a guess at the next one. It
  // starts as the identity.
  const Value hidden = prediction.hidden();
  const plait::Linear layer = {.outputs = hidden.features(), .bias = false, .deviation = 0};
  const Value ahead =
      hidden + activate(scope.call("ahead", layer, hidden), plait::Activation::silu);

  // The model's own head scores it. At a document's end, the shifted mask is 0.
  const Value log_p = log_probabilities(prediction.head(ahead), shift(prediction.targets(), 1));
  scope.add_loss("ahead_loss", log_p * shift(prediction.loss_mask(), 1) * -ahead_weight);
}

}  // namespace

int main(int argc, char** argv) {
  return plait::run_main(argc, argv, {.objectives = {{"multi_token", multi_token}}});
}
