#include "data/dataset/data_format.h"

#include <algorithm>
#include <functional>

#include "core/error.h"
#include "data/dataset/containers.h"
#include "data/dataset/record.h"
#include "data/dataset/text_reader.h"
#include "data/tokenizer/utf8.h"
#include "data/words.h"

namespace plait {
namespace {

namespace fs = std::filesystem;

// Of a long one, only the start.
std::string first_line(const fs::path& path) {
  std::string start;
  TextReader(path).read(probe_bytes, start);
  std::string_view text = trim(start);
  const std::string_view line = take_line(text);
  return std::string(line.substr(0, valid_utf8_size(line)));
}

bool may_be_header(std::string_view line, const RecordOptions& options) {
  std::vector<std::string> names(1);
  for (const char letter : line) {
    if (std::ranges::count(table_separators, letter) > 0) {
      names.emplace_back();
    } else if (letter != '"') {
      names.back() += letter;
    }
  }
  return !record_columns(names, options).empty();
}

// Gives `is_so` the first record. False if there is none, or it cannot be read.
bool first_record(const fs::path& path, const RecordOptions& options,
                  const std::function<bool(Record)>& is_so) {
  const DataFormat format = likely_format(path, options);
  if (!holds_records(format)) return false;
  try {
    std::optional<Record> first = open_records(path, format, options, probe_bytes)->next();
    if (first) parse_record(*first, path.string());
    return first && is_so(std::move(*first));
  } catch (const InputError&) {
    return false;
  }
}

}  // namespace

fs::path uncompressed(fs::path path) {
  const std::string ending = lower_case(path.extension().string());
  return ending == ".gz" || ending == ".zst" || ending == ".zstd" ? path.replace_extension() : path;
}

DataFormat data_format(const fs::path& path) {
  const std::string ending = lower_case(uncompressed(path).extension().string());
  if (ending == ".bin") return DataFormat::tokens;
  if (ending == ".jsonl" || ending == ".ndjson" || ending == ".json") return DataFormat::json;
  if (ending == ".csv" || ending == ".tsv") return DataFormat::table;
  if (ending == ".parquet") return DataFormat::parquet;
  return DataFormat::text;
}

DataFormat likely_format(const fs::path& path, const RecordOptions& options) {
  const DataFormat format = data_format(path.extension() == ".gzip" ? path.stem() : path);
  if (format != DataFormat::text) return format;
  try {
    const InputFile file(path);
    if (file.read(0, std::min<Index>(file.size(), 5)) == "PAR1\x15") return DataFormat::parquet;
    // The readers would take in much of a text that has long lines, so its first line decides.
    const std::string line = first_line(path);
    if (line.starts_with('{') || line.starts_with('[')) {
      return starts_as_json_records(path, options) ? DataFormat::json : format;
    }
    return may_be_header(line, options) && starts_as_table(path, options) ? DataFormat::table
                                                                          : format;
  } catch (const InputError&) {
    return format;
  }
}

DataFormat inspect_format(const fs::path& path, const RecordOptions& options,
                          const Reporter& reporter) {
  const DataFormat format = likely_format(path, options);
  if (format != DataFormat::table) return format;
  const std::optional<TableDialect> dialect = find_table_dialect(path, options);
  if (!dialect) {
    refuse("{}: is a table whose columns make no record. Its first row is '{:.200}'. {}{}",
           path.string(), first_line(path), how_to_make_a_record(options),
           options.key_sets.empty() && !options.reads_prompts
               ? " To train on the whole file as text, end its name in .txt."
               : "");
  }
  if (dialect->has_title) {
    reporter.warn("{} has its header in row {}. The rows above it are left out.", path.string(),
                  dialect->rows_above_header + 1);
  }
  return format;
}

std::unique_ptr<RecordReader> open_records(const fs::path& path, DataFormat format,
                                           const RecordOptions& options, Index block_bytes) {
  if (format == DataFormat::json) return open_json_records(path, block_bytes);
  if (format == DataFormat::parquet) return open_parquet_records(path, options);
  const std::optional<TableDialect> dialect = find_table_dialect(path, options);
  if (!dialect) refuse("{}: changed while it was being read. Try again.", path.string());
  return open_table_records(path, *dialect, options, block_bytes);
}

bool starts_with_prompts(const fs::path& path, const RecordOptions& options) {
  return starts_with_preferences(path, options) || first_record(path, options, [&](Record first) {
           const Document document = to_document(std::move(first), "", options);
           return document.prompt || document.conversation;
         });
}

bool starts_with_preferences(const fs::path& path, RecordOptions options) {
  const auto is_of_documents = [](const std::string& part) {
    return part == "text" || part == "completion" || part == "messages" ||
           part == "conversations" || part == "output";
  };
  if (options.field != RecordOptions().field ||
      std::ranges::any_of(options.columns, is_of_documents, &Columns::value_type::first)) {
    return false;
  }
  options.has_preferences = true;
  return starts_with_document(path, options);
}

bool starts_with_document(const fs::path& path, const RecordOptions& options) {
  return first_record(path, options,
                      [&](const Record& first) { return is_record(first.fields, options); });
}

}  // namespace plait
