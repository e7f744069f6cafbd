#pragma once

// What `eval --per-record` writes: a line of JSON for each record and each question.

#include <filesystem>
#include <map>
#include <string>
#include <utility>

#include "data/dataset/blend.h"
#include "launcher/scoring/tasks.h"

namespace plait {

// Refuses a path that cannot be written, or that holds anything but such lines.
void require_room_for_record_lines(const std::filesystem::path& path);

// Gathers the scores of a validation, whose records come in the order in which they are packed.
class RecordLines {
 public:
  void add(std::size_t source, Index record, const RecordScores& scores);
  // In the order of the files. `ports` are those of the program that gave the scores.
  std::string text(const Blend& data, const Ports& ports) const;

 private:
  std::map<std::pair<std::size_t, Index>, RecordScores> records_;
};

std::string question_lines(const Task& task, const ChoiceScores& scores);

}  // namespace plait
