#include "data/chat/chat_template.h"

#include <algorithm>

#include "core/error.h"
#include "data/chat/arrival.h"
#include "data/chat/dialect.h"
#include "data/chat/template_files.h"
#include "data/chat/turns.h"
#include "data/chat/values.h"
#include "data/hasher.h"
#include "data/jinja/builtins.h"
#include "data/jinja/print.h"
#include "data/jinja/template.h"
#include "data/words.h"

namespace plait {
namespace {

// Finds the ids at places in a text, which must come in order. The ids' own spellings cannot tell:
// a tokenizer may normalize the text, add spaces and swallow them. So the text before a place is
// encoded again, from the last place where it can be cut.
class TokenFinder {
 public:
  TokenFinder(const Tokenizer& tokenizer, std::string_view text, const std::vector<TokenId>& ids)
      : tokenizer_(tokenizer), text_(text), ids_(ids) {}

  // How many ids lie before the place. One that straddles it is among them if `rounds_up`.
  Index ids_before(std::size_t place, bool rounds_up) {
    if (const std::size_t size = tokenizer_.last_cut(text_.substr(cut_, place - cut_))) {
      ids_before_cut_ += encode(size).size();
      cut_ += size;
    }
    const std::vector<TokenId> part = encode(place - cut_);
    const auto first = ids_.begin() + std::min(ids_before_cut_, ids_.size());
    auto [other, id] = std::mismatch(part.begin(), part.end(), first, ids_.end());
    // What follows the place has changed the last ids before it.
    Index bytes = 0;
    for (; other != part.end(); ++other) bytes += size_of(*other);
    for (; id != ids_.end() && bytes > 0; ++id) bytes -= size_of(*id);
    return id - ids_.begin() - (bytes < 0 && !rounds_up);
  }

 private:
  std::vector<TokenId> encode(std::size_t size) const {
    std::vector<TokenId> ids;
    tokenizer_.encode_part(text_.substr(cut_, size), /*is_first=*/cut_ == 0, ids);
    return ids;
  }

  Index size_of(TokenId id) const {
    return std::ssize(tokenizer_.spelling(id, /*is_first=*/false).value_or(""));
  }

  const Tokenizer& tokenizer_;
  std::string_view text_;
  const std::vector<TokenId>& ids_;
  std::size_t cut_ = 0;
  std::size_t ids_before_cut_ = 0;
};

jinja::Dict variables_of(TemplateTokens tokens, const TemplateOptions& options) {
  for (const auto& [name, text] : options.tokens) {
    if (tokens[name].empty()) tokens[name] = text;
  }
  jinja::Dict variables;
  for (const auto& [name, text] : tokens) variables.set(name, text);
  variables.set("documents", jinja::Value::none());
  const jinja::Value given = ordered_json(options.variables);
  for (const auto& [name, value] : given.dict().entries()) variables.set(name, value);
  return variables;
}

}  // namespace

class ChatTemplate::Variant {
 public:
  Variant(const TemplateSource& source, jinja::Dict variables, const jinja::Value& tools)
      : name_(source.name), template_(source.text, source.name), variables_(std::move(variables)) {
    dialect_ = probe_dialect(std::bind_front(&Variant::render_as_is, this));
    for (const jinja::Value& tried : {tools, stand_in_tools()}) {
      try {
        format_ = probe_format({.tools = tried});
        break;
      } catch (const InputError&) {
        continue;  // It may still render prompts, or records that bring what it needs.
      }
    }
  }

  const std::optional<TurnFormat>& format() const { return format_; }

  std::string render(const Conversation& conversation, bool add_generation_prompt) const {
    return render_as_is(dialect_.spell(conversation), add_generation_prompt);
  }

  ChatTokens encode(const Conversation& conversation, const Tokenizer& tokenizer) const {
    const std::string text = render(conversation, false);
    const RenderChat render_part = renderer(conversation.variables);
    // Variables may change how a turn opens and ends.
    const bool is_usual = format_ && conversation.variables.entries().empty();
    const std::vector<Range> turns = find_turns(
        conversation, text, is_usual ? *format_ : probe_format(conversation), render_part);
    require_arrival(conversation, text, turns, render_part);

    ChatTokens tokens{.ids = tokenizer.encode(text)};
    tokens.counted.resize(tokens.ids.size());
    TokenFinder finder(tokenizer, text, tokens.ids);
    for (const Range turn : turns) {
      if (turn.size() == 0) continue;
      const Index begin = finder.ids_before(turn.begin, /*rounds_up=*/false);
      const Index end = finder.ids_before(turn.end, /*rounds_up=*/true);
      for (Index i = begin; i < end; ++i) tokens.counted[i] = true;
    }
    return tokens;
  }

 private:
  std::string render_as_is(const Conversation& conversation, bool add_generation_prompt) const {
    jinja::Dict variables = variables_;
    for (const auto& [name, value] : conversation.variables.entries()) variables.set(name, value);
    variables.set("messages", jinja::Value(conversation.messages));
    if (!is_absent(conversation.tools) || variables.find_text("tools") == nullptr) {
      variables.set("tools", conversation.tools);
    }
    variables.set("add_generation_prompt", add_generation_prompt);
    return template_.render(variables);
  }

  // Renders any conversation with a record's variables, which must outlive it.
  RenderChat renderer(const jinja::Dict& variables) const {
    return [this, &variables](Conversation conversation, bool add_generation_prompt) {
      conversation.variables = variables;
      return render(conversation, add_generation_prompt);
    };
  }

  // With the tools and the variables of that conversation.
  TurnFormat probe_format(const Conversation& like) const {
    const jinja::Value* end = variables_.find_text("eos_token");
    try {
      return probe_turn_format(renderer(like.variables), like.tools,
                               end == nullptr ? "" : jinja::to_string(*end).text());
    } catch (const InputError& error) {
      if (std::string_view(error.what()).starts_with(name_)) throw;
      refuse("{}: {}", name_, error.what());
    }
  }

  std::string name_;
  jinja::Template template_;
  jinja::Dict variables_;
  Dialect dialect_;
  std::optional<TurnFormat> format_;
};

std::shared_ptr<const ChatTemplate> ChatTemplate::load(
    const std::filesystem::path& tokenizer_folder, const std::optional<std::filesystem::path>& file,
    const TemplateOptions& options) {
  const TemplateFiles files = read_template_files(tokenizer_folder, file);
  if (!files.usual && !files.with_tools) return nullptr;
  const jinja::Dict variables = variables_of(files.tokens, options);
  std::shared_ptr<ChatTemplate> loaded(new ChatTemplate);
  Hasher hash;
  hash.add_array(jinja::fixed_date);
  hash.add_array(jinja::to_json(jinja::Value(variables)));
  const auto load_variant = [&](const std::optional<TemplateSource>& source, jinja::Value tools) {
    hash.add_number(source.has_value());
    if (source) hash.add_array(source->text);
    return source ? std::make_shared<Variant>(*source, variables, tools) : nullptr;
  };
  loaded->usual_ = load_variant(files.usual, jinja::Value::none());
  loaded->with_tools_ = load_variant(files.with_tools, jinja::Value(jinja::Items()));
  loaded->fingerprint_ = hash.value();
  return loaded;
}

const ChatTemplate::Variant& ChatTemplate::variant_for(const Conversation& conversation) const {
  if (conversation.messages.empty()) refuse("the conversation has no turns.");
  if (with_tools_ && !conversation.tools.is(jinja::Kind::none)) return *with_tools_;
  if (usual_) return *usual_;
  refuse("the tokenizer has a chat template only for tools. Give another as data.chat_template.");
}

std::string ChatTemplate::render(const Conversation& conversation,
                                 bool add_generation_prompt) const {
  return variant_for(conversation).render(conversation, add_generation_prompt);
}

ChatTokens ChatTemplate::encode(const Conversation& conversation,
                                const Tokenizer& tokenizer) const {
  return variant_for(conversation).encode(conversation, tokenizer);
}

std::optional<TokenId> ChatTemplate::end_of_turn(const Tokenizer& tokenizer) const {
  const std::optional<TurnFormat>& format = (usual_ ? usual_ : with_tools_)->format();
  if (!format || format->closing.empty()) return std::nullopt;
  std::vector<TokenId> ids;
  tokenizer.encode_continuation(format->ending, ids);
  if (ids.empty()) return std::nullopt;
  const std::string_view last = tokenizer.spelling(ids.back(), /*is_first=*/false).value_or("");
  return trim(last) == trim(format->closing) ? std::optional(ids.back()) : std::nullopt;
}

}  // namespace plait
