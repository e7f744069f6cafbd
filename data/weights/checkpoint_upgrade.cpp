#include "data/weights/checkpoint_upgrade.h"

#include "data/tokenizer/load.h"

namespace plait {

void upgrade(Json& index, const std::filesystem::path& folder) {
  Json& model = index["model"];
  // Version 0.1 did not record what ended its texts, but always used the tokenizer's token.
  if (model.is_object() && !model.contains("trained_eos_token_id") && has_tokenizer(folder)) {
    if (const auto end = load_tokenizer(absolute(folder).string())->traits().end_of_text)
      model["trained_eos_token_id"] = Json::array({*end});
  }
}

}  // namespace plait
