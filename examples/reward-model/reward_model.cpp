// A reward model: a Llama that gives each conversation one score, and learns from preference pairs
// to score the chosen one higher. Its export is a LlamaForSequenceClassification.
//
//   reward_model train model.type=llama_reward model.pretrained=BASE data.train=pairs.jsonl

#include <plait/decoder.h>
#include <plait/main.h>
#include <plait/objective.h>

namespace {

using plait::Activation;
using plait::Scope;
using plait::Value;

// A Linear of one output, `score`, takes the place of the head.
void score_each_token(plait::Decoder& decoder, const plait::ModelConfig& /*config*/) {
  decoder.head.wrap([](const plait::Module& /*head*/) {
    return [](const Scope& /*scope*/, Value hidden) { return hidden; };
  });
  decoder.head.then("score", plait::Linear{.outputs = 1, .bias = false});
}

// A conversation's score is that of its last token, which has seen all of it. A record is a pair,
// so its sum is the chosen score less the rejected one.
void bradley_terry(const Scope& scope, const plait::Prediction& prediction) {
  const Value signs = prediction.last_tokens() * prediction.preferences();
  const Value margin = sum_by_record(prediction.output() * signs);
  scope.add_loss("loss", -activate(margin, Activation::log_sigmoid));
  scope.report("reward_margin", margin);
  scope.report("reward_accuracy", activate(margin, Activation::step));
}

}  // namespace

int main(int argc, char** argv) {
  plait::ModelType type = variation(plait::families::llama(), "llama_reward", score_each_token);
  type.objective = {"bradley_terry", bradley_terry, plait::Objective::Data::preference_pairs};

  plait::HuggingFaceForm& form = type.hugging_face;
  form.architecture = "LlamaForSequenceClassification";
  form.modules.push_back({"score", {"score"}});
  form.keys.push_back({.key = "id2label", .only = R"({"0": "LABEL_0"})"});
  // Transformers scores the last token that is not padding. Many bases pad with their end token,
  // which is the one that is scored here.
  form.key("pad_token_id").write = [](const plait::ModelConfig&) { return "null"; };
  return plait::run_main(argc, argv, {.models = {type}});
}
