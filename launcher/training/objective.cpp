#include "launcher/training/objective.h"

#include "core/error.h"
#include "core/random.h"

namespace plait {

std::optional<Masking> masking_of(const DataSpec& spec, const Model& model,
                                  std::string_view data_key) {
  const Objective& objective = model.network.objective;
  if (objective.data == Objective::Data::next_tokens && !model.network.is_causal) {
    refuse(
        "{} is {}, but the model's attention sees the very tokens that it is to predict. Use "
        "masked.",
        spec.keys.name("train.objective"), objective.name);
  }
  if (objective.data != Objective::Data::masked_tokens) return std::nullopt;
  if (spec.seq_len <= masked_frame_tokens) {
    refuse(
        "{} is {}, but a masked sample needs a start token, text and an end token. Use {} or more.",
        spec.keys.name("data.seq_len"), spec.seq_len, masked_frame_tokens + 1);
  }
  return masking_for(model.vocabulary.tokenizer->traits(), spec.keys.name("data.tokenizer"),
                     site_key(spec.seed, data_key));
}

}  // namespace plait
