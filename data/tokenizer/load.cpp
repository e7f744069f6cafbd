#include "data/tokenizer/load.h"

#include "core/error.h"
#include "core/file.h"
#include "data/hub/hub.h"
#include "data/tokenizer/spec_builder.h"
#include "data/words.h"

namespace plait {

namespace fs = std::filesystem;

bool has_tokenizer(const fs::path& folder) {
  const auto has = [&](const char* name) { return is_there(folder / name); };
  return has("tokenizer.json") || (has("vocab.json") && has("merges.txt"));
}

std::shared_ptr<const Tokenizer> load_tokenizer(const std::string& source,
                                                const Reporter& reporter) {
  if (lower_case(source) == "bytes") return byte_tokenizer();
  std::error_code ignored;
  const bool is_file = fs::is_regular_file(source, ignored);
  const fs::path folder = is_file ? fs::path(source).parent_path()
                                  : local_folder(source, HubFiles::tokenizer, reporter);
  if (!is_file && !has_tokenizer(folder)) {
    refuse("{}: has no tokenizer.json, and no vocab.json with merges.txt. {}", source,
           is_there(folder / "tokenizer.model")
               ? "SentencePiece's tokenizer.model is not supported: Transformers' save_pretrained "
                 "converts it."
               : "Name a Hugging Face folder, a hub name or `bytes`.");
  }
  const fs::path whole = is_file ? fs::path(source) : folder / "tokenizer.json";
  const bool is_vocab_json = !is_there(whole);
  SpecBuilder builder;
  try {
    is_vocab_json ? read_vocabulary_and_merges(folder, builder)
                  : read_tokenizer_json(whole, builder);
    const fs::path main_file = builder.file();
    // A tokenizer.json of another name is not the one that the folder's configs describe.
    const bool obeys_configs = is_vocab_json || whole.filename() == tokenizer_file_names.front();
    read_configs(folder, is_vocab_json, obeys_configs, builder);
    builder.blame(main_file);
    return make_tokenizer(builder.finish());
  } catch (const InputError& error) {
    if (builder.file().empty()) throw;
    refuse("{}: {}", builder.file().string(), error.what());
  }
}

}  // namespace plait
