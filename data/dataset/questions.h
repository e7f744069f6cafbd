#pragma once

// Multiple-choice questions.

#include <filesystem>
#include <string>
#include <vector>

#include "core/range.h"

namespace plait {

constexpr Index max_choices = 1000;

struct Question {
  std::string place;  // "a.jsonl:7".
  std::string context;
  std::vector<std::string> choices;  // As they go on from the context.
  std::vector<Index> characters;     // Of each choice, as the file has it.
  Index answer = 0;
};

// Reads records with `context`, `choices` and `answer`, or with the columns of HellaSwag, MMLU or
// ARC. Those three leave out the space between a context and a choice, so they get one.
std::vector<Question> read_questions(const std::filesystem::path& path);

}  // namespace plait
