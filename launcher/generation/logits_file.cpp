#include "launcher/generation/logits_file.h"

#include "core/error.h"
#include "core/file.h"
#include "data/weights/safetensors.h"
#include "launcher/commands/flag_values.h"

namespace plait {

void require_room_for_logits(const std::filesystem::path& path) {
  require_writable("--logits", path);
  if (std::error_code ignored; !is_regular_file(path, ignored)) return;
  const InputFile file(path);
  constexpr Index length_bytes = 8;
  constexpr std::string_view opening = R"({"0":)";
  const bool holds_logits = file.size() >= length_bytes + std::ssize(opening) &&
                            file.read(length_bytes, opening.size()) == opening;
  if (file.size() > 0 && !holds_logits) {
    refuse("--logits is {}, which exists and holds no logits. Name another file.", path.string());
  }
}

void write_logits(const std::filesystem::path& path, const std::vector<std::vector<float>>& logits,
                  Index vocabulary) {
  std::vector<SafetensorsWriter::Entry> entries;
  entries.reserve(logits.size());
  for (const std::vector<float>& rows : logits) {
    entries.push_back(
        {std::to_string(entries.size()), DType::f32, {std::ssize(rows) / vocabulary, vocabulary}});
  }
  SafetensorsWriter file(path, std::move(entries));
  for (const std::vector<float>& rows : logits) file.append(rows);
  file.commit();
}

}  // namespace plait
