#pragma once

// The answers to `train.sample_prompts`, in samples.jsonl and on the console.

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "core/range.h"

namespace plait {

constexpr const char* samples_file_name = "samples.jsonl";

struct SampleAnswer {
  std::string prompt;
  std::string text;
  std::vector<std::int32_t> ids;
};

// Whether a run wrote it. Users keep files of this name too, even in a run's folder.
bool is_samples_file(const std::filesystem::path& path);

std::string json_lines_of(Index step, const std::vector<SampleAnswer>& answers);
std::string console_lines_of(const std::vector<SampleAnswer>& answers);

}  // namespace plait
