// What Transformers makes of the config files beside a tokenizer.

#include <algorithm>
#include <functional>

#include "data/tokenizer/json_values.h"
#include "data/tokenizer/spec_builder.h"
#include "data/tokenizer/tokenizer_class.h"

namespace plait {
namespace {

namespace fs = std::filesystem;
using namespace tokenizer_json;
using Prefix = PreTokenizer::Prefix;

// Gives a key of the folder's configs.
using Named = std::function<const Json&(const char* key)>;

// In the order in which Transformers adds them.
Json special_tokens(const Named& named) {
  Json tokens = Json::array();
  for (const char* key : {"bos_token", "eos_token", "unk_token", "sep_token", "pad_token",
                          "cls_token", "mask_token"}) {
    tokens.push_back(named(key));
  }
  const Json& extra = named("extra_special_tokens");
  for (const Json& token : extra.empty() ? named("additional_special_tokens") : extra) {
    tokens.push_back(token);
  }
  return tokens;
}

// added_tokens.json gives a token no options. It is special if the configs name it so.
Json older_added_token(const std::string& content, const Named& named) {
  const Json special = special_tokens(named);
  const auto is_it = [&](const Json& token) { return token_text(token) == content; };
  return {{"content", content}, {"special", std::any_of(special.begin(), special.end(), is_it)}};
}

class ConfigReader {
 public:
  explicit ConfigReader(SpecBuilder& builder) : builder_(builder), spec_(builder.spec()) {}

  void read(const fs::path& folder, bool is_vocab_json, bool obeys) {
    const Json config = builder_.load_optional(folder / "tokenizer_config.json");
    const Json& listed = member(config, "added_tokens_decoder");
    for (const auto& [id, token] : listed.items()) {
      builder_.add_token(token, Json::parse(id, nullptr, /*allow_exceptions=*/false),
                         /*overrules=*/obeys);
    }
    // Without `added_tokens_decoder`, the older special_tokens_map.json wins over this config, and
    // added_tokens.json is read. With it, the map only fills in keys that the config lacks, and
    // added_tokens.json counts only beside a vocab.json.
    const bool prefers_older = obeys && listed.is_null();
    const Json older = builder_.load_optional(folder / "special_tokens_map.json");
    const Named named = [&](const char* key) -> const Json& {
      const Json& first = member(prefers_older ? older : config, key);
      return first.is_null() ? member(prefers_older ? config : older, key) : first;
    };
    if (is_vocab_json || prefers_older) {
      const Json added = builder_.load_optional(folder / "added_tokens.json");
      for (const auto& [token, id] : added.items()) {
        builder_.add_token(older_added_token(token, named), id);
      }
    }
    if (obeys) obey_config(folder, config, named);
    if (is_vocab_json) {
      add_special_tokens(Json::array({named("bos_token"), named("eos_token"), named("unk_token"),
                                      named("pad_token"), "<|endoftext|>"}));
      add_special_tokens(named("additional_special_tokens"));
      if (flag(config, "add_prefix_space")) spec_.pre_tokenizers.back().prefix = Prefix::always;
      if (flag(config, "add_bos_token")) {
        const std::string name = token_text(named("bos_token"));
        spec_.traits.start_token = builder_.id_of(name.empty() ? "<|endoftext|>" : name);
      }
    }
    find_special_ids(folder, named);
  }

 private:
  // Each is the token that the configs name, or else the class's, or else one with a usual name.
  void find_special_ids(const fs::path& folder, const Named& named) {
    const auto first_known = [&](std::initializer_list<std::string> tokens) {
      std::optional<TokenId> id;
      for (const std::string& token : tokens) {
        if (!id) id = builder_.id_of(token);
      }
      return id;
    };
    const auto configured = [&](const char* key) {
      const auto usual = class_tokens_.find(key);
      return usual == class_tokens_.end() ? token_text(named(key)) : usual->second;
    };
    Tokenizer::Traits& traits = spec_.traits;
    traits.end_of_text =
        first_known({configured("eos_token"), "<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>"});
    if (!traits.end_of_text) {
      traits.end_of_text = models_end_of_text(builder_.load_optional(folder / "config.json"));
    }
    traits.start_of_text =
        traits.start_token ? traits.start_token
                           : first_known({configured("bos_token"), configured("cls_token"), "<s>"});
    traits.mask_token = first_known({configured("mask_token"), "<mask>", "[MASK]"});
  }

  void obey_config(const fs::path& folder, const Json& config, const Named& named) {
    builder_.blame({});
    const std::string name = tokenizer_class_in(folder);
    builder_.add_to_fingerprint(name);
    builder_.blame(folder / "tokenizer_config.json");
    const bool legacy = flag(config, "legacy");
    std::optional<bool> add_prefix_space;
    if (!member(config, "add_prefix_space").is_null()) {
      add_prefix_space = flag(config, "add_prefix_space");
    }
    apply_tokenizer_class(name, add_prefix_space, legacy, spec_);
    spec_.splits_special_tokens = flag(config, "split_special_tokens");

    add_special_tokens(special_tokens(named), /*adds_unknown=*/true);
    // A class has its own names for those that the configs leave out.
    for (const auto& [key, token] : default_special_tokens(name)) {
      if (!named(key).is_null()) continue;
      add_special_tokens(token);
      class_tokens_[key] = token;
    }
    if (name == "CodeLlamaTokenizer") spec_.traits.start_token = builder_.id_of("<s>");
    if (name == "GPTNeoXTokenizer") spec_.traits.start_token.reset();
    if (name == "RobertaTokenizer") {
      const Json& start = named("cls_token");
      spec_.traits.start_token = builder_.id_of(start.is_null() ? "<s>" : token_text(start));
    }
    for (const auto& [key, token] : config.items()) {
      if (key.ends_with("_token") && token.is_string()) add_special_tokens(token);
    }
  }

  // A token that the vocabulary lacks gets the next id if `adds_unknown`, and is skipped otherwise.
  void add_special_tokens(const Json& tokens, bool adds_unknown = false) {
    for (Json token : tokens) {
      if (builder_.has_added(token_text(token))) continue;
      const std::optional<TokenId> id = builder_.id_of(token_text(token));
      if (!id && !adds_unknown) continue;
      if (token.is_object() && adds_unknown) token["special"] = true;
      builder_.add_token(token, static_cast<unsigned>(id.value_or(spec_.traits.vocabulary_size)));
    }
  }

  std::optional<TokenId> models_end_of_text(const Json& model_config) const {
    // One id, or a list: a number iterates as itself.
    for (const Json& id : member(model_config, "eos_token_id")) {
      if (id.is_number_unsigned() && id.get<double>() < spec_.traits.vocabulary_size) {
        return id.get<TokenId>();
      }
    }
    return std::nullopt;
  }

  SpecBuilder& builder_;
  TokenizerSpec& spec_;
  std::map<std::string, std::string> class_tokens_;  // By the key that the configs leave out.
};

}  // namespace

void read_configs(const fs::path& folder, bool is_vocab_json, bool obeys, SpecBuilder& builder) {
  ConfigReader(builder).read(folder, is_vocab_json, obeys);
}

}  // namespace plait
