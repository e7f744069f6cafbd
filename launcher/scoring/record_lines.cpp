#include "launcher/scoring/record_lines.h"

#include <algorithm>

#include "core/error.h"
#include "core/file.h"
#include "data/json.h"
#include "launcher/commands/flag_values.h"

namespace plait {
namespace {

using Line = nlohmann::ordered_json;

// A number that is not finite becomes null.
std::string text_of(const Line& line) {
  return line.dump(-1, ' ', false, Line::error_handler_t::replace) + '\n';
}

}  // namespace

void require_room_for_record_lines(const std::filesystem::path& path) {
  require_writable("--per-record", path);
  if (std::error_code ignored; !is_regular_file(path, ignored)) return;
  const InputFile file(path);
  const std::string start = file.read(0, std::min<Index>(file.size(), 1 << 16));
  const Json first = Json::parse(start.substr(0, start.find('\n')), nullptr, false);
  const bool is_ours = (first.contains("record") && first.contains("loss")) ||
                       (first.contains("scores") && first.contains("best_by_length"));
  if (file.size() > 0 && !is_ours) {
    refuse("--per-record is {}, which exists and holds something else. Name another file.",
           path.string());
  }
}

void RecordLines::add(std::size_t source, Index record, const RecordScores& scores) {
  RecordScores& sum = records_[{source, record}];
  sum.tokens += scores.tokens;
  sum.values.resize(scores.values.size());
  std::ranges::transform(sum.values, scores.values, sum.values.begin(), std::plus());
}

std::string RecordLines::text(const Blend& data, const Ports& ports) const {
  std::vector<std::vector<std::pair<std::string, Index>>> places;
  places.reserve(data.sources().size());
  for (const Source& source : data.sources()) places.push_back(source.samples.record_places());
  std::string text;
  for (const auto& [key, scores] : records_) {
    const auto& [file, number] = places[key.first][key.second];
    Line line = {{"file", file}, {"record", number}, {"tokens", scores.tokens}};
    for (std::size_t index = 0; index < ports.scores.size(); ++index) {
      const Metric& metric = *std::ranges::find(ports.metrics, ports.scores[index], &Metric::name);
      const double count = metric.weights == input::record_weights ? 1 : scores.tokens;
      line[metric.name] = line.value(metric.name, 0.0) + scores.values[index] / count;
    }
    text += text_of(line);
  }
  return text;
}

std::string question_lines(const Task& task, const ChoiceScores& scores) {
  std::string text;
  for (std::size_t index = 0; index < scores.size(); ++index) {
    const Question& question = task.questions[index];
    text += text_of({{"task", task.name},
                     {"question", index + 1},
                     {"scores", scores[index]},
                     {"answer", question.answer},
                     {"best", best_choice(scores[index])},
                     {"best_by_length", best_choice_by_length(scores[index], question)}});
  }
  return text;
}

}  // namespace plait
