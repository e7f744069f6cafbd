#include "data/dataset/prompt_file.h"

#include <utility>

#include "core/error.h"
#include "data/dataset/containers.h"
#include "data/dataset/text_reader.h"
#include "data/words.h"

namespace plait {

void for_each_prompt(const std::filesystem::path& path, RecordOptions options,
                     const std::function<void(Document prompt, const std::string& place)>& visit) {
  constexpr Index block_bytes = Index{256} << 10;
  const std::string file = path.string();
  options.reads_prompts = true;
  const DataFormat format = inspect_format(path, options);
  if (format == DataFormat::tokens)
    refuse("{}: is a token file, which has no prompts. Give records, or lines of text.", file);
  if (holds_records(format)) {
    const auto reader = open_records(path, format, options, block_bytes);
    while (std::optional<Record> record = reader->next()) {
      const std::string place = place_of(*record, file);
      visit(to_prompt(std::move(*record), file, options), place);
    }
    return;
  }
  std::string text;
  for (TextReader reader(path); !reader.at_end();) reader.read(block_bytes, text);
  require_utf8(text, file, 1);
  Index number = 0;
  for (std::string_view rest = text; !rest.empty();) {
    const std::string_view line = take_line(rest);
    ++number;
    if (!trim(line).empty()) visit({.text = std::string(line)}, fmt::format("{}:{}", file, number));
  }
}

}  // namespace plait
