#include "launcher/model/vocabulary.h"

#include "core/error.h"
#include "core/file.h"
#include "data/dataset/data_format.h"
#include "data/tokenizer/load.h"

namespace plait {
namespace {

namespace fs = std::filesystem;

// A tokenizer.json that has another name stands alone. Any other stands for its whole folder.
bool is_renamed_file(const std::string& source) {
  return source != "bytes" && fs::is_regular_file(source) &&
         fs::path(source).filename() != tokenizer_file_names.front();
}

std::vector<fs::path> tokenizer_files(const std::string& source) {
  if (source == "bytes") return {};
  if (is_renamed_file(source)) return {fs::absolute(source)};
  return side_files_in(fs::is_regular_file(source) ? fs::absolute(source).parent_path()
                                                   : local_folder(source, HubFiles::tokenizer));
}

// For a model that has more ids than bytes, and comes without its tokenizer.
std::shared_ptr<const Tokenizer> stand_in_tokenizer(const ModelOrigin& origin,
                                                    const Reporter& reporter) {
  const std::string folder = origin.model->folder;
  if (origin.has_weights()) {
    return missing_tokenizer(
        fmt::format("{} has no tokenizer.json, so it cannot be given text. Name its tokenizer as "
                    "data.tokenizer, which is `bytes` if it was trained on those.",
                    folder));
  }
  reporter.warn("{} has no tokenizer.json, so text is taken as bytes. Set data.tokenizer.", folder);
  return byte_tokenizer();
}

}  // namespace

std::shared_ptr<const ChatTemplate> Vocabulary::chat_template() const {
  // The special tokens are known even where the tokenizer's files do not name them.
  TemplateOptions options{.variables = spec.template_variables};
  for (const auto& [name, id] : {std::pair{"bos_token", tokenizer->traits().start_token},
                                 {"eos_token", ends.document_end}}) {
    if (id) options.tokens[name] = tokenizer->spelling(*id, /*is_first=*/false).value_or("");
  }
  if (tokenizer->traits().is_bytes) options.tokens = tokens_of_bytes();
  if (auto found = ChatTemplate::load(folder, spec.chat_template, options)) return found;
  refuse(
      "a conversation needs a chat template, and the tokenizer has none. Use a chat model, whose "
      "name often ends in Instruct, or name a Jinja file as data.chat_template.");
}

Vocabulary load_vocabulary(const VocabularySpec& spec, const ModelOrigin& origin,
                           const Reporter& reporter) {
  const std::optional<Pretrained>& model = origin.model;
  const fs::path own = model ? model->tokenizer_folder() : "";
  const std::string source =
      spec.tokenizer.value_or(model && has_tokenizer(own) ? absolute(own).string() : "bytes");
  const std::shared_ptr<const Tokenizer> tokenizer = load_tokenizer(source, reporter);
  const Tokenizer::Traits& traits = tokenizer->traits();
  const std::vector<fs::path> files = tokenizer_files(source);
  const fs::path folder = !files.empty() ? files.front().parent_path() : spec.tokenizer ? "" : own;

  // The special ids of a mere architecture say nothing of a tokenizer that comes from elsewhere.
  const bool keeps_ids = model && (origin.has_weights() || !spec.tokenizer ||
                                   (!files.empty() && equivalent(folder, absolute(model->folder))));
  SpecialTokens tokens =
      keeps_ids ? model->model.tokens : SpecialTokens{.start = traits.start_token};
  const TextEnds ends =
      settle_text_ends(spec.texts, keeps_ids ? model : std::nullopt, *tokenizer, tokens);
  const bool lacks_tokenizer =
      model && traits.is_bytes && !spec.tokenizer && !model->is_checkpoint &&
      spec.model_vocab.value_or(model->model.config.vocab) > traits.vocabulary_size;
  // A model that is given ids, and has no tokenizer of its own, may well have fewer than 256.
  const bool has_any_size = traits.is_bytes && (model || spec.model_vocab);
  return {.spec = spec,
          .tokenizer = lacks_tokenizer ? stand_in_tokenizer(origin, reporter) : tokenizer,
          .size = has_any_size ? 0 : static_cast<int>(traits.vocabulary_size),
          .folder = folder,
          .files = files,
          .keeps_origins_ids = keeps_ids,
          .tokens = tokens,
          .ends = ends};
}

SideFiles side_files_of(const ModelOrigin& origin, const Vocabulary& vocabulary) {
  const VocabularySpec& spec = vocabulary.spec;
  const bool is_one_file = spec.tokenizer && is_renamed_file(*spec.tokenizer);
  const fs::path tokenizer = is_one_file ? vocabulary.files.front() : vocabulary.folder;
  SideFiles files = origin.model ? side_files_of(*origin.model) : SideFiles();
  replace_tokenizer(files, tokenizer.empty() ? SideFiles() : read_tokenizer_files(tokenizer));
  if (!vocabulary.keeps_origins_ids) files.erase(std::string(generation_config_name));
  if (spec.chat_template)
    replace_chat_template(files, read_text(*spec.chat_template, max_uncut_bytes));
  return as_in_checkpoint(files, vocabulary.folder);
}

}  // namespace plait
