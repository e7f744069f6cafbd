#include "data/tokenizer/load.h"

#include "core/error.h"
#include "core/file.h"
#include "data/hub/hub.h"
#include "data/tokenizer/spec_builder.h"
#include "data/words.h"

namespace plait {
namespace {

namespace fs = std::filesystem;

// Without `whole`, the path of a tokenizer.json, it reads vocab.json and merges.txt.
TokenizerSpec read_spec(SpecBuilder& builder, const fs::path& folder,
                        const std::optional<fs::path>& whole) {
  whole ? read_tokenizer_json(*whole, builder) : read_vocabulary_and_merges(folder, builder);
  const fs::path main_file = builder.file();
  // A tokenizer.json of another name is not the one that the folder's configs describe.
  const bool obeys_configs = !whole || whole->filename() == tokenizer_file_names.front();
  read_configs(folder, !whole, obeys_configs, builder);
  builder.blame(main_file);
  return builder.finish();
}

}  // namespace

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
  std::optional<fs::path> whole = is_file ? fs::path(source) : folder / "tokenizer.json";
  if (!is_there(*whole)) whole.reset();
  SpecBuilder builder;
  try {
    return make_tokenizer(read_spec(builder, folder, whole));
  } catch (const InputError& error) {
    if (builder.file().empty()) throw;
    refuse("{}: {}", builder.file().string(), error.what());
  }
}

}  // namespace plait
