#include "data/tokenizer/load.h"

#include <algorithm>
#include <map>

#include "core/error.h"
#include "core/file.h"
#include "data/hasher.h"
#include "data/hub/hub.h"
#include "data/json.h"
#include "data/tokenizer/json_values.h"
#include "data/tokenizer/read_steps.h"
#include "data/tokenizer/spec.h"
#include "data/tokenizer/tokenizer_class.h"
#include "data/tokenizer/utf8.h"
#include "data/words.h"

namespace plait {
namespace {

namespace fs = std::filesystem;
using namespace tokenizer_json;
using Prefix = SplitStep::Prefix;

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

// added_tokens.json has only their texts.
Json older_added_token(const std::string& content, const Named& named) {
  const Json special = special_tokens(named);
  const auto is_it = [&](const Json& token) { return token_text(token) == content; };
  return {{"content", content}, {"special", std::any_of(special.begin(), special.end(), is_it)}};
}

// Reads a folder's files into a spec. Faults are thrown without a place: file() gives it.
class SpecReader {
 public:
  explicit SpecReader(TokenRules rules) { spec_.traits.rules = rules; }

  const fs::path& file() const { return file_; }

  // Without `whole`, the path of a tokenizer.json, it reads vocab.json and merges.txt.
  TokenizerSpec read(const fs::path& folder, const std::optional<fs::path>& whole) {
    if (whole) {
      read_whole(load_json(*whole));
    } else {
      read_vocabulary(load_json(folder / "vocab.json"));
      read_merge_lines(load(folder / "merges.txt"));
      read_pre_tokenizer({{"type", "ByteLevel"}, {"add_prefix_space", false}}, spec_);
    }
    const fs::path main_file = file_;
    // A tokenizer.json of another name is not the one that the folder's configs describe.
    const bool obeys_configs = spec_.traits.rules != TokenRules::version_0_1 &&
                               (!whole || whole->filename() == tokenizer_file_names.front());
    read_configs(folder, !whole, obeys_configs);
    file_ = main_file;
    spec_.traits.fingerprint = hash_.value();
    return std::move(spec_);
  }

 private:
  std::string load(const fs::path& path) {
    file_.clear();
    std::string content = read_text(path, max_json_bytes);
    hash_.add_array(content);
    file_ = path;
    return content;
  }

  Json load_json(const fs::path& path) {
    const std::string content = load(path);
    file_.clear();
    Json value = parse_json(content, path.string());
    file_ = path;
    if (!value.is_object()) refuse("must hold a JSON object. Is it the right file?");
    return value;
  }

  Json load_optional(const fs::path& path) { return fs::exists(path) ? load_json(path) : Json(); }

  TokenId read_id(const Json& id, std::string_view token) {
    if (!id.is_number_unsigned() || id.get<std::uint64_t>() >= max_token_ids) {
      refuse("the token \"{:.80}\" has the id {:.40}, but ids are whole numbers below {}.", token,
             id.dump(), max_token_ids);
    }
    spec_.traits.vocabulary_size = std::max(spec_.traits.vocabulary_size, id.get<Index>() + 1);
    return id.get<TokenId>();
  }

  void read_whole(const Json& root) {
    read_model(member(root, "model"));
    for (const Json& token : member(root, "added_tokens")) add_token(token, member(token, "id"));
    read_normalizer(member(root, "normalizer"), spec_);
    read_pre_tokenizer(member(root, "pre_tokenizer"), spec_);
    for_each_stage(member(root, "post_processor"), "processors",
                   [&](const auto& type, const Json& stage) { read_post_processor(type, stage); });
    // Decoding undoes what encoding did, which is all that these decoders do.
    for_each_stage(member(root, "decoder"), "decoders", [](const auto& type, const Json&) {
      const std::array known = {"ByteLevel", "ByteFallback", "Fuse",
                                "Metaspace", "Replace",      "Strip"};
      if (std::ranges::count(known, type) == 0) refuse_feature("decoder", type);
    });
  }

  void read_model(const Json& model) {
    if (!model.is_object()) refuse("has no \"model\". Is it the right file?");
    // Old files do not name the type.
    const std::string type =
        text(model, "type", model.contains("merges") ? "BPE" : "without merges");
    if (type != "BPE") refuse_feature("model", type);
    for (const char* key : {"dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
      const Json& value = member(model, key);
      if (!value.is_null() && value != "" && value != 0) refuse_feature("BPE option", key);
    }
    BpeSpec& bpe = spec_.bpe;
    if (!member(model, "unk_token").is_null()) bpe.unknown_token = text(model, "unk_token");
    bpe.fuses_unknowns = flag(model, "fuse_unk");
    bpe.has_byte_fallback = flag(model, "byte_fallback");
    bpe.prefers_whole_words = flag(model, "ignore_merges");
    read_vocabulary(member(model, "vocab"));
    if (!member(model, "merges").is_array()) refuse("\"merges\" must be a list.");
    for (const Json& merge : member(model, "merges")) {
      if (merge.is_array() && merge.size() == 2 && merge[0].is_string() && merge[1].is_string()) {
        bpe.merges.emplace_back(merge[0].get<std::string>(), merge[1].get<std::string>());
      } else {
        read_merge(merge.is_string() ? merge.get<std::string>() : "");
      }
    }
  }

  void read_vocabulary(const Json& vocabulary) {
    if (!vocabulary.is_object() || vocabulary.empty()) refuse("has no vocabulary.");
    for (const auto& [token, id] : vocabulary.get_ref<const Json::object_t&>()) {
      spec_.bpe.vocabulary.emplace_back(token, read_id(id, token));
    }
  }

  void read_merge(std::string_view pair) {
    const std::size_t number = spec_.bpe.merges.size() + 1;
    if (std::ranges::count(pair, ' ') != 1 || valid_utf8_size(pair) < pair.size()) {
      refuse("merge {} is not a pair of tokens. The file may be cut short or damaged.", number);
    }
    if (number > max_json_values) refuse("has more merges than the limit of {}.", max_json_values);
    const std::size_t space = pair.find(' ');
    spec_.bpe.merges.emplace_back(pair.substr(0, space), pair.substr(space + 1));
  }

  void read_merge_lines(std::string_view lines) {
    while (!lines.empty()) {
      const std::string_view line = take_line(lines);
      if (!line.empty() && !line.starts_with("#version")) read_merge(line);
    }
  }

  // A token that is already there keeps its id, and its options unless these overrule them.
  void add_token(const Json& token, const Json& id, bool overrules = false) {
    const std::string content = token_text(token);
    if (content.empty()) return;
    const auto [entry, is_new] = added_.try_emplace(content, spec_.added_tokens.size());
    if (!is_new && !overrules) return;
    if (is_new) {
      added_bytes_ += std::ssize(content);
      spec_.added_tokens.push_back({.text = content, .id = read_id(id, content)});
    }
    if (std::ssize(content) > max_added_token_bytes || added_bytes_ > max_total_added_token_bytes) {
      refuse("added tokens pass the limit of {} bytes each, or {} in all.", max_added_token_bytes,
             max_total_added_token_bytes);
    }
    AddedToken& added = spec_.added_tokens[entry->second];
    added.takes_space_before = flag(token, "lstrip");
    added.takes_space_after = flag(token, "rstrip");
    added.is_whole_word = flag(token, "single_word");
    added.is_special = flag(token, "special", token.is_string());
    added.is_normalized = flag(token, "normalized", !added.is_special);
  }

  // What a template puts after the text is left out: end-of-text follows each record anyway, and
  // must not follow a prompt.
  void read_post_processor(const std::string& type, const Json& stage) {
    if (type == "ByteLevel") return;
    if (type == "RobertaProcessing") {
      const Json& start = member(stage, "cls");
      if (!start.is_array() || start.size() != 2) refuse("\"cls\" must be a token and its id.");
      spec_.traits.start_token = read_id(start[1], token_text(start[0]));
      return;
    }
    if (type != "TemplateProcessing") refuse_feature("post-processor", type);
    for (const Json& item : member(stage, "single")) {
      if (item.contains("Sequence")) break;
      const std::string name = text(member(item, "SpecialToken"), "id");
      const Json& ids = member(member(member(stage, "special_tokens"), name.c_str()), "ids");
      if (!ids.is_array() || ids.size() != 1 || spec_.traits.start_token) {
        refuse_feature("template", "with other than one start token");
      }
      spec_.traits.start_token = read_id(ids[0], name);
    }
  }

  std::optional<TokenId> id_of(std::string_view token) const {
    const auto added = std::ranges::find(spec_.added_tokens, token, &AddedToken::text);
    if (added != spec_.added_tokens.end()) return added->id;
    for (const auto& [known, id] : spec_.bpe.vocabulary) {
      if (known == token && !token.empty()) return id;
    }
    return std::nullopt;
  }

  // Unless it obeys them as Transformers 5 does, the configs add little to a tokenizer.json.
  void read_configs(const fs::path& folder, bool is_vocab_json, bool obeys) {
    const Json config = load_optional(folder / "tokenizer_config.json");
    const Json& listed = member(config, "added_tokens_decoder");
    for (const auto& [id, token] : listed.items()) {
      add_token(token, Json::parse(id, nullptr, /*allow_exceptions=*/false), /*overrules=*/obeys);
    }
    // The other two files are older, and count only where there is no such list.
    const bool prefers_older = obeys && listed.is_null();
    const Json older = load_optional(folder / "special_tokens_map.json");
    const Named named = [&](const char* key) -> const Json& {
      const Json& first = member(prefers_older ? older : config, key);
      return first.is_null() ? member(prefers_older ? config : older, key) : first;
    };
    if (is_vocab_json || prefers_older) {
      const Json added = load_optional(folder / "added_tokens.json");
      for (const auto& [token, id] : added.items()) {
        add_token(obeys ? older_added_token(token, named) : Json(token), id);
      }
    }
    if (obeys) obey_config(folder, config, named);
    if (is_vocab_json) {
      add_special_tokens(Json::array({named("bos_token"), named("eos_token"), named("unk_token"),
                                      named("pad_token"), "<|endoftext|>"}));
      add_special_tokens(named("additional_special_tokens"));
      if (flag(config, "add_prefix_space")) spec_.steps.back().prefix = Prefix::always;
      if (flag(config, "add_bos_token")) {
        const std::string name = token_text(named("bos_token"));
        spec_.traits.start_token = id_of(name.empty() ? "<|endoftext|>" : name);
      }
    }
    find_special_ids(folder, named);
  }

  // Each is the token that the configs name, or else the class's, or else one with a usual name.
  void find_special_ids(const fs::path& folder, const Named& named) {
    const auto first_known = [&](std::initializer_list<std::string> tokens) {
      std::optional<TokenId> id;
      for (const std::string& token : tokens) {
        if (!id) id = id_of(token);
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
      traits.end_of_text = models_end_of_text(load_optional(folder / "config.json"));
    }
    traits.start_of_text =
        traits.start_token ? traits.start_token
                           : first_known({configured("bos_token"), configured("cls_token"), "<s>"});
    traits.mask_token = first_known({configured("mask_token"), "<mask>", "[MASK]"});
  }

  void obey_config(const fs::path& folder, const Json& config, const Named& named) {
    file_.clear();
    const std::string name = tokenizer_class_in(folder);
    hash_.add_array(name);
    file_ = folder / "tokenizer_config.json";
    ClassOptions options{.legacy = flag(config, "legacy")};
    if (!member(config, "add_prefix_space").is_null()) {
      options.add_prefix_space = flag(config, "add_prefix_space");
    }
    apply_tokenizer_class(name, options, spec_);
    spec_.splits_special_tokens = flag(config, "split_special_tokens");

    add_special_tokens(special_tokens(named), /*adds_unknown=*/true);
    // A class has its own names for those that the configs leave out.
    for (const auto& [key, token] : default_special_tokens(name)) {
      if (!named(key).is_null()) continue;
      add_special_tokens(token);
      class_tokens_[key] = token;
    }
    if (name == "CodeLlamaTokenizer") spec_.traits.start_token = id_of("<s>");
    if (name == "GPTNeoXTokenizer") spec_.traits.start_token.reset();
    if (name == "RobertaTokenizer") {
      const Json& start = named("cls_token");
      spec_.traits.start_token = id_of(start.is_null() ? "<s>" : token_text(start));
    }
    for (const auto& [key, token] : config.items()) {
      if (key.ends_with("_token") && token.is_string()) add_special_tokens(token);
    }
  }

  // One that the vocabulary lacks is left out, or gets the next id.
  void add_special_tokens(const Json& tokens, bool adds_unknown = false) {
    for (Json token : tokens) {
      if (added_.contains(token_text(token))) continue;
      const std::optional<TokenId> id = id_of(token_text(token));
      if (!id && !adds_unknown) continue;
      if (token.is_object() && adds_unknown) token["special"] = true;
      add_token(token, static_cast<unsigned>(id.value_or(spec_.traits.vocabulary_size)));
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

  fs::path file_;
  TokenizerSpec spec_;
  std::map<std::string, std::string> class_tokens_;  // By the key that the configs leave out.
  Hasher hash_;
  std::map<std::string, std::size_t> added_;  // their places in the spec
  Index added_bytes_ = 0;
};

}  // namespace

bool has_tokenizer(const fs::path& folder) {
  std::error_code ignored;
  const auto has = [&](const char* name) { return fs::exists(folder / name, ignored); };
  return has("tokenizer.json") || (has("vocab.json") && has("merges.txt"));
}

std::shared_ptr<const Tokenizer> load_tokenizer(const std::string& source, const Progress& progress,
                                                TokenRules rules) {
  if (lower_case(source) == "bytes") return byte_tokenizer(rules);
  std::error_code ignored;
  const bool is_file = fs::is_regular_file(source, ignored);
  const fs::path folder = is_file ? fs::path(source).parent_path()
                                  : local_folder(source, HubFiles::tokenizer, progress);
  if (!is_file && !has_tokenizer(folder)) {
    refuse("{}: has no tokenizer.json, and no vocab.json with merges.txt. {}", source,
           fs::exists(folder / "tokenizer.model", ignored)
               ? "SentencePiece's tokenizer.model is not supported: Transformers' save_pretrained "
                 "converts it."
               : "Name a Hugging Face folder, a hub name or `bytes`.");
  }
  std::optional<fs::path> whole = is_file ? fs::path(source) : folder / "tokenizer.json";
  if (!fs::exists(*whole, ignored)) whole.reset();
  SpecReader reader(rules);
  try {
    return make_tokenizer(reader.read(folder, whole));
  } catch (const InputError& error) {
    if (reader.file().empty()) throw;
    refuse("{}: {}", reader.file().string(), error.what());
  }
}

}  // namespace plait
