#pragma once

// Where Transformers finds a chat template and its variables.

#include <filesystem>
#include <map>
#include <optional>
#include <string>

namespace plait {

struct TemplateSource {
  std::string name;  // to start a message with
  std::string text;
};

using TemplateTokens = std::map<std::string, std::string>;  // such as "eos_token" and "</s>"

struct TemplateFiles {
  std::optional<TemplateSource> usual;
  std::optional<TemplateSource> with_tools;
  TemplateTokens tokens;
};

// The end-of-text of the `bytes` tokenizer is the zero byte.
TemplateTokens tokens_of_bytes();

// The arguments are those of ChatTemplate::load.
TemplateFiles read_template_files(const std::filesystem::path& folder,
                                  const std::optional<std::filesystem::path>& file);

}  // namespace plait
