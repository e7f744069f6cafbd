#include "data/chat/conversation.h"

#include <algorithm>

#include "core/error.h"
#include "data/chat/spellings.h"
#include "data/chat/values.h"
#include "data/tokenizer/utf8.h"
#include "data/words.h"

namespace plait {
namespace {

using jinja::Dict;
using jinja::Items;
using jinja::Kind;
using jinja::Value;

bool is_turns(const Value& value) { return value.is(Kind::list) || value.is(Kind::string); }

// A template would write "Assistant" as it is, and that turn would silently not count.
void require_usual_spelling(const std::string& role) {
  const std::string plain = lower_case(trim(role));
  for (const std::string_view usual : {"system", "user", "assistant", "tool"}) {
    if (plain == usual && role != usual)
      refuse(R"("role" is "{:.40}". Write it as "{}".)", role, usual);
  }
}

// Transformers drops the keys that are null, and gives the reasoning under two names.
Value normalized(const Value& turn) {
  const Value content = turn["content"];
  const bool may_be_silent = turn["role"].text() == "assistant" &&
                             std::ranges::count_if(turn.dict().entries(), [](const auto& entry) {
                               return !is_absent(entry.second);
                             }) > 1;
  if (!is_turns(content) && !(is_absent(content) && may_be_silent) &&
      !(content.is(Kind::dict) && turn["role"].text() != "assistant" &&
        turn["role"].text() != "user")) {
    refuse(R"("content" must be a string or a list of parts, but is {}.)", describe_json(content));
  }
  Value reasoning;
  for (const std::string_view key : reasoning_keys) {
    if (is_absent(reasoning)) reasoning = turn[key];
  }
  Dict message;
  if (!is_absent(reasoning)) message.set("thinking", reasoning);
  for (const auto& [key, given] : turn.dict().entries()) {
    const bool is_calls = key.text() == "tool_calls";
    const Value value = is_calls ? unpacked(given, key.text()) : given;
    if (!is_absent(value)) message.set(key, is_calls ? list_of_objects(value, key.text()) : value);
  }
  if (!is_absent(reasoning)) message.set("reasoning_content", reasoning);
  return Value(std::move(message));
}

// Gathers a record's turns, whatever its shape.
class RecordTurns {
 public:
  explicit RecordTurns(const Value& record) : record_(record) {}

  Conversation read() && {
    add_all_turns();
    require_something_to_learn();
    add_system();
    return std::move(result_);
  }

  Conversation read_unanswered() && {
    add_all_turns();
    Items& messages = result_.messages;
    while (!messages.empty() && result_.role(messages.size() - 1) == "assistant")
      messages.pop_back();
    if (messages.empty() || result_.role(messages.size() - 1) == "system")
      refuse(R"(the conversation has no last turn of the role "user" to answer.)");
    add_system();
    result_.is_context.clear();
    return std::move(result_);
  }

 private:
  void add_all_turns() {
    add_tools_and_variables();
    if (is_turns(record_["messages"])) {
      add_turns("messages");
    } else if (is_turns(record_["conversations"])) {
      add_turns("conversations");
    } else if (is_turns(record_["instruction"]) && is_turns(record_["output"])) {
      add_alpaca();
    } else {
      add_pair();
    }
  }

  // Empty if it is absent.
  std::string optional_text(std::string_view key) const {
    return is_absent(record_[key]) ? "" : require(record_[key], Kind::string, key).text();
  }

  void add_tools_and_variables() {
    result_.tools = plain_tools(record_["tools"]);
    constexpr std::string_view key = "chat_template_kwargs";
    const Value given = unpacked(record_[key], key);
    if (is_absent(given)) return;
    require(given, Kind::dict, key);
    for (const auto& [name, value] : given.dict().entries()) {
      if (!is_absent(value)) result_.variables.set(name, value);
    }
    if (is_absent(result_.tools)) result_.tools = plain_tools(given["tools"]);
  }

  void add_turns(std::string_view key) {
    const Value turns = list_of_objects(record_[key], key);
    for (const Value& turn : turns.items()) {
      try {
        add_turn(is_absent(turn["role"]) && !is_absent(turn["from"]) ? from_share_gpt(turn) : turn);
      } catch (const InputError& error) {
        refuse("turn {} of \"{}\": {}", &turn - turns.items().data() + 1, key, error.what());
      }
    }
  }

  static Value from_share_gpt(const Value& turn) {
    const std::string speaker = lower_case(require(turn["from"], Kind::string, "from").text());
    const std::optional<std::string_view> role = usual_role(speaker);
    if (!role) {
      refuse(R"("from" is "{:.40}". Use human, gpt, system, function_call or observation.)",
             speaker);
    }
    const bool only_calls = is_absent(turn["value"]) && !is_absent(turn["tool_calls"]);
    const Value text = only_calls ? "" : require(turn["value"], Kind::string, "value");
    Dict message = object({{"role", *role}, {"content", text}}).dict();
    for (const auto& [key, value] : turn.dict().entries()) {
      if (key.text() != "from" && key.text() != "value" && !is_absent(value))
        message.set(key, value);
    }
    return Value(std::move(message));
  }

  void add_turn(const Value& turn) {
    const std::string name = require(turn["role"], Kind::string, "role").text();
    require_usual_spelling(name);
    const std::string_view role = usual_role(name).value_or(name);
    const bool is_call = role == "function_call";
    const Value message = plain_message(
        normalized(is_call ? as_assistants_calls(turn) : with_member(turn, "role", role)),
        result_.tools);
    const bool is_context = message["role"].text() == "assistant" && is_marked_as_context(turn);
    const std::size_t count = result_.messages.size();
    // Calls that stand as turns of their own belong to the assistant's turn before them.
    if (is_call && count > 0 && result_.role(count - 1) == "assistant" &&
        result_.counts(count - 1) != is_context) {
      return add_calls(message, result_.messages.back());
    }
    result_.messages.push_back(message);
    result_.is_context.resize(count);
    result_.is_context.push_back(is_context);
  }

  static void add_calls(const Value& from, Value& to) {
    Items calls;
    for (const Value& list : {to["tool_calls"], from["tool_calls"]}) {
      if (!is_absent(list)) calls.insert(calls.end(), list.items().begin(), list.items().end());
    }
    to = with_member(to, "tool_calls", Value(std::move(calls)));
  }

  // Earlier rounds, as pairs of a question and its answer, or as messages.
  void add_history() {
    const Value rounds = unpacked(record_["history"], "history");
    if (is_absent(rounds)) return;
    require(rounds, Kind::list, "history");
    if (!rounds.items().empty() && rounds.items().front().is(Kind::dict))
      return add_turns("history");
    for (const Value& round : rounds.items()) {
      if (!round.is(Kind::list) || round.length() != 2) {
        refuse(R"("history" must hold pairs of a question and its answer.)");
      }
      result_.add("user", require(round.items()[0], Kind::string, "history").text());
      result_.add("assistant", require(round.items()[1], Kind::string, "history").text());
    }
  }

  void add_alpaca() {
    const std::string instruction =
        require(record_["instruction"], Kind::string, "instruction").text();
    const std::string input = optional_text("input");
    add_history();
    result_.add("user", input.empty() ? instruction : instruction + "\n\n" + input);
    result_.add("assistant", require(record_["output"], Kind::string, "output").text());
  }

  void add_pair() {
    add_history();
    for (const auto& [key, role] : {std::pair{"prompt", "user"}, {"completion", "assistant"}}) {
      result_.is_context.assign(result_.messages.size(), true);
      record_[key].is(Kind::string) ? result_.add(role, record_[key].text()) : add_turns(key);
    }
    is_pair_ = true;
  }

  void require_something_to_learn() const {
    for (std::size_t i = 0; i < result_.messages.size(); ++i) {
      if (result_.counts(i)) return;
    }
    const bool has_marks = std::ranges::count(result_.is_context, true) > 0;
    refuse(R"(the conversation has no turn of the role "assistant"{}, so nothing to learn.)",
           is_pair_    ? " in its completion"
           : has_marks ? " with a weight of 1"
                       : "");
  }

  void add_system() {
    const std::string system = optional_text("system");
    if (system.empty()) return;
    Items& messages = result_.messages;
    if (result_.role(0) != "system") {
      messages.insert(messages.begin(), object({{"role", "system"}, {"content", system}}));
      result_.is_context.insert(result_.is_context.begin(), true);
    } else if (!equal(messages.front()["content"], system)) {
      refuse(R"("system" differs from the system prompt of the first turn. Keep one.)");
    }
  }

  const Value& record_;
  bool is_pair_ = false;
  Conversation result_;
};

}  // namespace

void Conversation::add(std::string_view role, std::string_view content) {
  if (valid_utf8_size(role) < role.size() || valid_utf8_size(content) < content.size()) {
    refuse("The text is not UTF-8. Convert it to UTF-8.");
  }
  messages.push_back(object({{"role", role}, {"content", content}}));
}

const std::string& Conversation::role(std::size_t message) const {
  return messages[message].dict().find_text("role")->text();
}

bool Conversation::counts(std::size_t message) const {
  return role(message) == "assistant" && (message >= is_context.size() || !is_context[message]);
}

Conversation read_conversation(const Value& record) { return RecordTurns(record).read(); }

Conversation read_unanswered(const Value& record) {
  const Value blank_answers = with_member(with_member(record, "completion", ""), "output", "");
  return RecordTurns(blank_answers).read_unanswered();
}

}  // namespace plait
