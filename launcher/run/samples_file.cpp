#include "launcher/run/samples_file.h"

#include <fstream>

#include <fmt/ranges.h>

#include "data/json.h"
#include "launcher/run/console.h"

namespace plait {
namespace {

// Every line is indented, so that none can pass for one of the log's own.
std::string indented(std::string_view label, std::string_view text) {
  std::string lines = fmt::format("{:>{}} ", label, label_width);
  for (const char letter : printable(text)) {
    lines += letter;
    if (letter == '\n') lines.append(label_width + 1, ' ');
  }
  return lines + '\n';
}

}  // namespace

bool is_samples_file(const std::filesystem::path& path) {
  if (std::error_code ignored; !is_regular_file(path, ignored)) return false;
  std::ifstream stream(path, std::ios::binary);
  std::string line;
  if (!std::getline(stream, line)) return stream.eof();
  const Json first = Json::parse(line, nullptr, /*allow_exceptions=*/false);
  return line.starts_with(R"({"step": )") && first.size() == 4 && first.contains("prompt") &&
         first.contains("text") && first.contains("ids");
}

std::string json_lines_of(Index step, const std::vector<SampleAnswer>& answers) {
  std::string lines;
  for (const auto& [prompt, text, ids] : answers) {
    lines += fmt::format(R"({{"step": {}, "prompt": {}, "text": {}, "ids": [{}]}})", step,
                         json_text(prompt), json_text(text), fmt::join(ids, ", "));
    lines += '\n';
  }
  return lines;
}

std::string console_lines_of(const std::vector<SampleAnswer>& answers) {
  std::string lines;
  for (const SampleAnswer& answer : answers)
    lines += indented("prompt:", answer.prompt) + indented("answer:", answer.text);
  return lines;
}

}  // namespace plait
