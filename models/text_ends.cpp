#include "models/text_ends.h"

#include <algorithm>

#include "core/file.h"
#include "data/dataset/corpus.h"
#include "data/json.h"
#include "data/tokenizer/load.h"
#include "models/hugging_face/config.h"
#include "models/json.h"

namespace plait {
namespace {

std::vector<TokenId> list_of(std::optional<TokenId> id) {
  return id ? std::vector{*id} : std::vector<TokenId>();
}

std::vector<TokenId> joined(std::vector<TokenId> ids, const std::vector<TokenId>& more) {
  for (const TokenId id : more) {
    if (std::ranges::count(ids, id) == 0) ids.push_back(id);
  }
  return ids;
}

// A trainer that teaches a new end token says so in the adapter's folder alone.
std::vector<TokenId> ends_of_adapter(const std::filesystem::path& folder) {
  std::vector<TokenId> named = generation_stop_tokens(folder).value_or(std::vector<TokenId>());
  if (!has_tokenizer(folder)) return named;
  return joined(named, list_of(load_tokenizer(absolute(folder).string())->traits().end_of_text));
}

std::vector<TokenId> trained_ends_of(const Pretrained& pretrained) {
  const std::vector<TokenId>& ends = pretrained.model.tokens.trained_ends;
  if (pretrained.adapter_folder.empty()) return ends;
  return joined(ends, ends_of_adapter(pretrained.adapter_folder));
}

// Plain text has no documents, and token files that come without a tokenizer end theirs as the
// model does already.
bool trains_on_documents(const TrainingTexts& texts, const Tokenizer& tokenizer) {
  const auto has_documents = [&](const std::filesystem::path& file) {
    const DataFormat format = likely_format(file, {});
    return format == DataFormat::tokens ? !tokenizer.traits().is_bytes : holds_records(format);
  };
  // A pattern or a prefix may not show the format. Other names need no look at the files.
  const auto names_documents = [&](const std::filesystem::path& name) {
    if (data_format(name) != DataFormat::text) return has_documents(name);
    return std::ranges::any_of(files_named({name}), has_documents);
  };
  return texts.end_of_text || std::ranges::any_of(texts.files, names_documents);
}

}  // namespace

TextEnds settle_text_ends(const TrainingTexts& texts, const std::optional<Pretrained>& pretrained,
                          const Tokenizer& tokenizer, SpecialTokens& tokens) {
  std::optional<std::vector<TokenId>> named;
  if (pretrained) {
    tokens.trained_ends = trained_ends_of(*pretrained);
    named = generation_stop_tokens(pretrained->folder);
  }
  std::optional<TokenId> end =
      texts.end_of_text ? texts.end_of_text : tokenizer.traits().end_of_text;
  if (!end && !tokens.end_of_text.empty()) end = tokens.end_of_text.front();
  if (!named && tokens.end_of_text.empty()) tokens.end_of_text = list_of(end);

  // As in Transformers, generation_config.json overrules config.json.
  TextEnds ends{joined(named.value_or(tokens.end_of_text), tokens.trained_ends), end};
  if (trains_on_documents(texts, tokenizer)) {
    tokens.trained_ends = joined(tokens.trained_ends, list_of(end));
  }
  return ends;
}

SpecialTokens tokens_to_export(const Pretrained& pretrained) {
  SpecialTokens tokens = pretrained.model.tokens;
  tokens.trained_ends = trained_ends_of(pretrained);
  tokens.end_of_text = joined(tokens.end_of_text, tokens.trained_ends);
  return tokens;
}

void add_stop_tokens(SideFiles& files, const std::vector<TokenId>& ids) {
  const auto file = files.find(generation_config_name);
  if (file == files.end()) return;
  Json config = parse_json(file->second, file->first);
  const std::vector<TokenId> named = token_ids(JsonField(config, file->first)["eos_token_id"]);
  if (joined(named, ids) == named) return;
  config["eos_token_id"] = joined(named, ids);
  file->second = json_text(config, 2) + '\n';
}

}  // namespace plait
