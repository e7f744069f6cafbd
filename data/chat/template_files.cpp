#include "data/chat/template_files.h"

#include "core/file.h"
#include "data/jinja/budget.h"
#include "data/tokenizer/json_values.h"
#include "data/tokenizer/tokenizer_class.h"

namespace plait {
namespace {

namespace fs = std::filesystem;
using tokenizer_json::member;

TemplateSource read_source(const fs::path& path) {
  return {path.string(), read_text(path, jinja::max_template_bytes)};
}

std::optional<TemplateSource> read_source_if_any(const fs::path& path) {
  return exists(path) ? std::optional(read_source(path)) : std::nullopt;
}

// One template, or a list of named ones.
void read_listed(const Json& listed, const fs::path& config, TemplateFiles& files) {
  const auto add = [&](const Json& name, const Json& text) {
    if (!name.is_string() || !text.is_string()) {
      refuse(R"({}: "chat_template" must be a string, or a list with "name" and "template".)",
             config.string());
    }
    const TemplateSource source{config.string() + ": chat_template", text.get<std::string>()};
    if (name == "default") files.usual = source;
    if (name == "tool_use") files.with_tools = {source.name + " tool_use", source.text};
  };
  if (listed.is_object()) {
    for (const auto& [name, text] : listed.items()) add(name, text);
  } else if (listed.is_array()) {
    for (const Json& entry : listed) add(member(entry, "name"), member(entry, "template"));
  } else if (!listed.is_null()) {
    add("default", listed);
  }
}

// A token is its text, or an object with options. Null takes it away.
void add_tokens(const Json& config, bool takes_any_key, TemplateTokens& tokens) {
  if (!config.is_object()) return;
  for (const auto& [key, token] : config.items()) {
    if (!takes_any_key && !key.ends_with("_token")) continue;
    const Json& text = token.is_object() ? member(token, "content") : token;
    if (text.is_null()) tokens.erase(key);
    if (text.is_string()) tokens[key] = text.get<std::string>();
  }
}

TemplateTokens read_tokens(const fs::path& folder, const Json& config) {
  TemplateTokens tokens;
  for (const auto& [key, text] : default_special_tokens(tokenizer_class_in(folder)))
    tokens[key] = text;
  add_tokens(config, /*takes_any_key=*/false, tokens);
  add_tokens(member(config, "extra_special_tokens"), /*takes_any_key=*/true, tokens);
  // The older file counts only where the config has no list of added tokens, and then it wins.
  const fs::path older = folder / "special_tokens_map.json";
  if (!config.contains("added_tokens_decoder") && exists(older)) {
    add_tokens(read_json(older), /*takes_any_key=*/false, tokens);
  }
  return tokens;
}

}  // namespace

TemplateTokens tokens_of_bytes() {
  return {{"bos_token", ""}, {"eos_token", std::string(1, '\0')}};
}

TemplateFiles read_template_files(const fs::path& folder, const std::optional<fs::path>& file) {
  TemplateFiles files;
  if (file) files.usual = read_source(*file);
  if (folder.empty()) {
    files.tokens = tokens_of_bytes();
    return files;
  }
  const fs::path config_file = folder / "tokenizer_config.json";
  const Json config = exists(config_file) ? read_json(config_file) : Json();
  files.tokens = read_tokens(folder, config);
  if (file) return files;
  files.usual = read_source_if_any(folder / "chat_template.jinja");
  files.with_tools = read_source_if_any(folder / "additional_chat_templates/tool_use.jinja");
  if (!files.usual && !files.with_tools)
    read_listed(member(config, "chat_template"), config_file, files);
  return files;
}

}  // namespace plait
