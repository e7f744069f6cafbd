#include <memory>

#include "core/clock.h"
#include "core/error.h"
#include "core/units.h"
#include "data/dataset/bin_files.h"
#include "data/dataset/encode_file.h"
#include "data/dataset/file_names.h"
#include "data/dataset/text_reader.h"
#include "data/tokenizer/load.h"
#include "data/words.h"
#include "launcher/commands/command.h"
#include "launcher/commands/flag_values.h"
#include "parallel/ranks/world.h"

namespace plait {
namespace {

namespace fs = std::filesystem;

constexpr Index max_threads = 4096;

struct Options {
  std::vector<fs::path> files;
  fs::path tokenizer;
  fs::path out;
  std::string field = RecordOptions().field;
  std::optional<Index> end_of_text;
  Index threads = 0;
};

// Faults that can be seen now are not left until hours of work are done.
Index check_inputs(const Options& options, const Reporter& reporter) {
  Index bytes = 0;
  for (const fs::path& name : options.files) {
    const DataFormat format = inspect_format(name, {.field = options.field}, reporter);
    if (format == DataFormat::tokens) {
      refuse("{}: is a token file by its name. Give text or records.", name.string());
    }
    bytes +=
        format == DataFormat::parquet ? InputFile(name).size() : TextReader(name).file().size();
  }
  return bytes;
}

void prepare_output(const fs::path& out) {
  if (lower_case(out.extension().string()) != ".bin") {
    refuse("--out is {}, but must name a file that ends in .bin.", out.string());
  }
  if (const fs::path index = fs::path(out).replace_extension(".idx"); fs::exists(index)) {
    refuse("{}: would make {} look like a Megatron-LM file. Choose another --out.", index.string(),
           out.filename().string());
  }
  std::error_code error;
  fs::create_directories(fs::absolute(out).parent_path(), error);
  if (error) refuse("--out is {}, whose folder cannot be made: {}.", out.string(), error.message());
  require_writable("--out", out);
}

int run(Options options, const Reporter& reporter) {
  const int threads = in_range<Index>("--threads", options.threads, 0, max_threads);
  options.files = files_named(options.files);
  const Index bytes = check_inputs(options, reporter);
  prepare_output(options.out);
  const auto tokenizer = load_tokenizer(options.tokenizer, reporter);
  const Index vocabulary = tokenizer->traits().vocabulary_size;
  RecordOptions records{.field = options.field};
  if (options.end_of_text) {
    records.end_of_text = in_range<Index>("--end-of-text", *options.end_of_text, 0, vocabulary - 1);
  }

  const double start = seconds_now();
  BinWriter writer(options.out, vocabulary);
  Index bytes_before = 0;
  const auto report = [&](std::string_view /*task*/, Index done, Index total) {
    reporter.progress("Tokenizing", bytes_before + done, bytes);
    if (done == total) bytes_before += total;
  };
  for (const fs::path& name : options.files) {
    encode_file(
        name, *tokenizer,
        {.threads = threads, .allow_prompts = false, .progress = report, .records = records},
        [&](std::span<const TokenId> ids) { writer.append(ids); });
  }
  if (writer.count() == 0) refuse("{}: is empty. Give some text.", options.files.front().string());
  const std::vector<fs::path> written = writer.commit();
  fmt::print("Wrote {} tokens to {}{}, from {} in {:.1f} s.\n", writer.count(),
             written.front().string(), written.size() > 1 ? " to " + written.back().string() : "",
             format_bytes(bytes), seconds_now() - start);
  return 0;
}

}  // namespace

Command tokenize_command() {
  const auto options = std::make_shared<Options>();
  constexpr auto required = Flag::Need::required;
  return {
      .name = "tokenize",
      .summary = "Turn text or records into a token file",
      .example = "plait tokenize books.txt --tokenizer openai-community/gpt2 --out books.bin",
      .flags = {{"FILE", &options->files, "Text or records, joined in this order", required},
                {"--tokenizer", &options->tokenizer, "A folder, a hub name or `bytes`", required},
                {"--out", &options->out, "The .bin file to write, in llm.c's format", required},
                {"--field", &options->field, "The key or column that holds a record's text"},
                {"--end-of-text", &options->end_of_text,
                 "The id that ends a record. Default: the tokenizer's"},
                {"--threads", &options->threads, "How many cores to use; 0 for all"}},
      .run = [options](const Context& context) { return run(*options, context.world.reporter()); }};
}

}  // namespace plait
