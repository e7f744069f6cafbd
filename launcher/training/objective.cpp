#include "launcher/training/objective.h"

#include "core/error.h"
#include "core/random.h"

namespace plait {

std::optional<Masking> masking_of(const Config& config, const Model& model,
                                  std::string_view data_key) {
  if (model.objective == Objective::causal) {
    if (model.is_causal) return std::nullopt;
    refuse(
        "{} is causal, but the model's attention sees the very tokens that it is to predict. Use "
        "masked.",
        config.name("train.objective"));
  }
  if (config.data.seq_len <= masked_frame_tokens) {
    refuse(
        "{} is {}, but a masked sample needs a start token, text and an end token. Use {} or more.",
        config.name("data.seq_len"), config.data.seq_len, masked_frame_tokens + 1);
  }
  return masking_for(model.tokenizer->traits(), config.name("data.tokenizer"),
                     site_key(config.train.seed, data_key));
}

}  // namespace plait
