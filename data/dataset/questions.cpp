#include "data/dataset/questions.h"

#include <algorithm>
#include <cctype>
#include <cmath>

#include "core/error.h"
#include "data/dataset/containers.h"
#include "data/dataset/record.h"
#include "data/tokenizer/utf8.h"
#include "data/words.h"

namespace plait {
namespace {

// The keys of the context, the choices and the answer: Plait's, HellaSwag's, MMLU's and ARC's.
RecordOptions question_options() {
  return {.key_sets = {{"context", "choices", "answer"},
                       {"ctx", "endings", "label"},
                       {"question", "choices", "answer"},
                       {"question", "choices", "answerKey"}}};
}

bool is_list_of_strings(const Json& list) {
  return list.is_array() && std::ranges::all_of(list, &Json::is_string);
}

// `labels` are ARC's names for the choices, or null.
Index answer_of(const Json& answer, const Json& labels, Index choices, std::string_view key) {
  if (labels.is_array()) {
    const Json label = answer.is_string() ? answer : Json(answer.dump());
    const Index index = std::ranges::find(labels, label) - labels.begin();
    if (index < std::min<Index>(choices, std::ssize(labels))) return index;
    refuse(R"("{}" is {:.40}, which is none of the labels {:.80}.)", key, answer.dump(),
           labels.dump());
  }
  const double number = answer.is_number() ? answer.get<double>()
                        : answer.is_string()
                            ? parse_number(trim(answer.get<std::string>())).value_or(-1)
                            : -1;
  if (number >= 0 && number < choices && number == std::floor(number)) return std::llround(number);
  refuse(R"("{}" is {:.40}, but must be the index of one of the {} choices, from 0.)", key,
         answer.dump(), choices);
}

Index characters_in(std::string_view utf8) {
  return std::ssize(utf8) - std::ranges::count_if(utf8, is_utf8_continuation);
}

bool is_space(unsigned char byte) { return std::isspace(byte) != 0; }

Question question_of(const Json& fields, const RecordOptions& options) {
  const auto has = [&](const std::string& key) {
    return fields.contains(key) && !fields[key].is_null();
  };
  const auto keys = std::ranges::find_if(
      options.key_sets, [&](const auto& set) { return std::ranges::all_of(set, has); });
  if (keys == options.key_sets.end()) {
    refuse("the question {}. {}", describe_record(fields), how_to_make_a_record(options));
  }
  const Json& context = fields[(*keys)[0]];
  if (!context.is_string()) refuse(R"("{}" must be a string.)", (*keys)[0]);
  Json choices = fields[(*keys)[1]];
  // A table's cell holds a list as JSON.
  if (choices.is_string()) choices = parse_json(choices.get<std::string>(), '"' + (*keys)[1] + '"');
  Json labels;
  if (choices.is_object()) {
    labels = choices.value("label", Json());
    choices = choices.value("text", Json());
  }
  if (!is_list_of_strings(choices) || choices.size() < 2 || std::ssize(choices) > max_choices) {
    refuse(R"("{}" must be a list of 2 to {} strings.)", (*keys)[1], max_choices);
  }

  Question question{.context = context, .choices = choices};
  question.answer = answer_of(fields[(*keys)[2]], labels, std::ssize(choices), (*keys)[2]);
  const bool lacks_space = keys != options.key_sets.begin() && !question.context.empty() &&
                           !is_space(question.context.back());
  for (std::string& choice : question.choices) {
    if (choice.empty())
      refuse("choice {} is empty, and so has no score.", question.characters.size());
    question.characters.push_back(characters_in(choice));
    if (lacks_space && !is_space(choice.front())) choice.insert(0, " ");
  }
  return question;
}

}  // namespace

std::vector<Question> read_questions(const std::filesystem::path& path) {
  const RecordOptions options = question_options();
  const DataFormat format = inspect_format(path, options);
  const auto reader = open_records(path, holds_records(format) ? format : DataFormat::json, options,
                                   Index{256} << 10);
  std::vector<Question> questions;
  while (std::optional<Record> record = reader->next()) {
    parse_record(*record, path.string());
    const std::string place = place_of(*record, path.string());
    at_place(place, [&] { questions.push_back(question_of(record->fields, options)); });
    questions.back().place = place;
  }
  return questions;
}

}  // namespace plait
