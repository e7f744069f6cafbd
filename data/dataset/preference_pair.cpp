#include "data/dataset/preference_pair.h"

#include <algorithm>

#include "core/error.h"
#include "data/tokenizer/utf8.h"

namespace plait {
namespace {

using Part = nlohmann::ordered_json;

// It ends between characters, and leaves a last space to the answers, whose tokens start with it.
std::string take_common_text(std::string& a, std::string& b) {
  const std::size_t same = std::ranges::mismatch(a, b).in1 - a.begin();
  std::string common = a.substr(0, valid_utf8_size(std::string_view(a).substr(0, same)));
  if (common.ends_with(' ')) common.pop_back();
  a.erase(0, common.size());
  b.erase(0, common.size());
  return common;
}

bool ends_prompt(const Part& message, const Part& prompt) {
  if (prompt.is_array()) return !prompt.empty() && message == prompt.back();
  // Whichever key holds a message's text.
  return message.is_object() && std::count(message.begin(), message.end(), prompt) > 0;
}

bool is_empty(const Part& answer) {
  if (answer.is_string()) return answer.get_ref<const std::string&>().empty();
  return std::ranges::all_of(answer, [](const Part& message) {
    return message.is_object() && message.value("content", Part()) == "" &&
           message.value("tool_calls", Part()).empty();
  });
}

}  // namespace

void separate_prompt(Part& prompt, Part& chosen, Part& rejected) {
  if (chosen == rejected) refuse(R"("chosen" and "rejected" are the same, so nothing to learn.)");
  if (chosen.is_array() && rejected.is_array()) {
    const auto [end, other_end] =
        std::mismatch(chosen.begin(), chosen.end(), rejected.begin(), rejected.end());
    const auto ends_it = [&](const Part& message) { return ends_prompt(message, prompt); };
    if (prompt.is_null() || std::any_of(chosen.begin(), end, ends_it)) {
      prompt = Part::array_t(chosen.begin(), end);
      chosen.erase(chosen.begin(), end);
      rejected.erase(rejected.begin(), other_end);
    }
  } else if (chosen.is_string() != rejected.is_string()) {
    refuse(R"("chosen" and "rejected" must both be strings, or both be lists of messages.)");
  } else if (prompt.is_null()) {
    prompt = take_common_text(chosen.get_ref<std::string&>(), rejected.get_ref<std::string&>());
  }
  if (is_empty(chosen) || is_empty(rejected)) {
    refuse(R"(the answer in "{}" is empty.)", is_empty(chosen) ? "chosen" : "rejected");
  }
}

}  // namespace plait
