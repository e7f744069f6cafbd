// The vocabulary and the merges, and the rest of a tokenizer.json.

#include <algorithm>
#include <array>

#include "core/error.h"
#include "data/tokenizer/json_values.h"
#include "data/tokenizer/spec_builder.h"
#include "data/tokenizer/utf8.h"
#include "data/words.h"

namespace plait {
namespace {

using namespace tokenizer_json;

class ModelReader {
 public:
  explicit ModelReader(SpecBuilder& builder) : builder_(builder), spec_(builder.spec()) {}

  void read_whole(const Json& root) {
    read_model(member(root, "model"));
    for (const Json& token : member(root, "added_tokens"))
      builder_.add_token(token, member(token, "id"));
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
      spec_.bpe.vocabulary.emplace_back(token, builder_.read_id(id, token));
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

 private:
  // What a template puts after the text is left out: end-of-text follows each record anyway, and
  // must not follow a prompt.
  void read_post_processor(const std::string& type, const Json& stage) {
    if (type == "ByteLevel") return;
    if (type == "RobertaProcessing") {
      const Json& start = member(stage, "cls");
      if (!start.is_array() || start.size() != 2) refuse("\"cls\" must be a token and its id.");
      spec_.traits.start_token = builder_.read_id(start[1], token_text(start[0]));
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
      spec_.traits.start_token = builder_.read_id(ids[0], name);
    }
  }

  SpecBuilder& builder_;
  TokenizerSpec& spec_;
};

}  // namespace

void read_tokenizer_json(const std::filesystem::path& path, SpecBuilder& builder) {
  ModelReader(builder).read_whole(builder.load_json(path));
}

void read_vocabulary_and_merges(const std::filesystem::path& folder, SpecBuilder& builder) {
  ModelReader reader(builder);
  reader.read_vocabulary(builder.load_json(folder / "vocab.json"));
  reader.read_merge_lines(builder.load(folder / "merges.txt"));
  read_pre_tokenizer({{"type", "ByteLevel"}, {"add_prefix_space", false}}, builder.spec());
}

}  // namespace plait
