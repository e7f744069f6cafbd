#pragma once

// What a normalizer does to a text, apart from marking its spaces.

#include <span>
#include <string>
#include <string_view>

#include "data/tokenizer/spec.h"

namespace plait {

std::string replaced(std::string_view text, std::string_view old_part, std::string_view new_part);

// `text` must be valid UTF-8.
std::string normalize(std::span<const Normalizer> normalizers, std::string_view text);

// Whether no rewrite can change these characters or reach across them, whatever surrounds them.
// The last one may still be composed with what follows.
bool leaves_alone(std::span<const Normalizer> normalizers, std::string_view characters);

}  // namespace plait
