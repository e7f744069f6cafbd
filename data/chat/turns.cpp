#include "data/chat/turns.h"

#include <algorithm>
#include <optional>

#include "core/error.h"
#include "data/chat/marks.h"
#include "data/jinja/text.h"
#include "data/tokenizer/utf8.h"

namespace plait {
namespace {

using jinja::find;
using jinja::nowhere;
using Place = std::optional<std::size_t>;

// A special token as templates spell them, such as <|im_end|> or [/INST], if the text starts with
// one.
std::string_view tag_at_start(std::string_view text) {
  constexpr std::size_t max_tag_bytes = 64;
  if (!text.starts_with('<') && !text.starts_with('[')) return {};
  const std::size_t end = text.substr(0, max_tag_bytes).find_first_of("<>[] \n\"", 1);
  const bool is_closed = end != nowhere && end > 1 && text[end] == (text[0] == '<' ? '>' : ']');
  return text.substr(0, is_closed ? end + 1 : 0);
}

std::string_view tag_at_end(std::string_view text) {
  const std::string_view last = text.substr(std::min(text.find_last_of("<["), text.size()));
  return tag_at_start(last) == last ? last : "";
}

// How much of `model` the text starts with, in whole characters and whole tags.
std::size_t shared_size(std::string_view model, std::string_view text) {
  std::size_t size = std::ranges::mismatch(model, text).in1 - model.begin();
  while (size < model.size() && is_utf8_continuation(model[size])) --size;
  const std::size_t tag = model.substr(0, size).find_last_of("<[");
  return tag != nowhere && tag + tag_at_start(model.substr(tag)).size() > size ? tag : size;
}

// What a template writes from some place to the end of the generation prompt.
struct Lead {
  std::string text;
  std::size_t prompt_start;

  // Where it ends in `whole`, if it starts at `place`. A prompt may go on to open a block of
  // reasoning that a finished turn lacks, so the turn may leave it at a tag or a space.
  Place end_in(std::string_view whole, std::size_t place) const {
    const std::size_t size = shared_size(text, whole.substr(place));
    const std::string_view rest = std::string_view(text).substr(size);
    const bool leaves_prompt =
        size > prompt_start && (!tag_at_start(rest).empty() || jinja::strip_left(rest) != rest);
    return rest.empty() || leaves_prompt ? Place(place + size) : std::nullopt;
  }
};

Conversation first_messages(const Conversation& all, std::size_t count) {
  return {.messages = {all.messages.begin(), all.messages.begin() + count}, .tools = all.tools};
}

class TurnFinder {
 public:
  TurnFinder(const Conversation& conversation, std::string_view text, const TurnFormat& format,
             const RenderChat& render)
      : plain_(conversation), text_(text), format_(format), render_(render) {
    // Marks are of use only if they change nothing else.
    for (const Blanks blanks : {Blanks::all, Blanks::of_users_and_tools, Blanks::none}) {
      marked_ = with_marks(plain_, blanks);
      try {
        MarkedText rendered(render_(marked_, false));
        if (rendered.text != text_) continue;
        places_ = std::move(rendered.places);
        return;
      } catch (const InputError&) {
        continue;
      }
    }
    marked_ = plain_;
  }

  std::vector<Range> run() {
    std::vector<Range> turns;
    for (std::size_t turn = 0; turn < plain_.messages.size(); ++turn) {
      if (!plain_.counts(turn)) continue;
      const Place start = turn == 0 ? start_of_opening_turn() : start_of(turn);
      const Place end = start && *start >= done_ ? end_of(turn, *start) : std::nullopt;
      if (!end || *end > limit_of(turn)) {
        refuse(
            "cannot tell where the template {} turn {}, so which tokens count. Leave the record "
            "out, or give another template as data.chat_template.",
            start ? "ends" : "starts", turn + 1);
      }
      turns.push_back({static_cast<Index>(*start), static_cast<Index>(done_ = *end)});
    }
    return turns;
  }

 private:
  Place place_of(std::size_t message) const {
    const auto found = places_.find(message);
    return found == places_.end() ? std::nullopt : Place(found->second);
  }

  // A turn must not reach past the content of the next message.
  std::size_t limit_of(std::size_t turn) const {
    const auto next = places_.upper_bound(turn);
    return next == places_.end() ? text_.size() : next->second;
  }

  std::string_view after_mark_of(std::size_t message) const {
    return after_mark(plain_.messages[message].dict().find_text("content")->text());
  }

  // Whether all that the template can write after the mark follows from the role.
  bool is_plain(std::size_t message) const {
    return place_of(message) && !plain_.messages[message]["tool_calls"].is_true();
  }

  // Few templates can render no messages at all, so the prompt is looked for before a stand-in.
  Place start_of_opening_turn() const {
    Conversation alone{.tools = plain_.tools};
    alone.add("assistant", mark_of(0));
    const MarkedText shown(render_(alone, false));
    if (!shown.places.contains(0)) return std::nullopt;
    const std::size_t header = shown.text.substr(0, shown.places.at(0)).rfind(format_.header);
    if (header == nowhere) return std::nullopt;
    return Lead{shown.text.substr(0, header) + format_.prompt, header}.end_in(text_, 0);
  }

  Place start_of(std::size_t turn) {
    const std::size_t previous = turn - 1;
    std::optional<Lead>* known = nullptr;
    if (is_plain(previous)) {
      known = &leads_[{plain_.role(previous), after_mark_of(previous)}];
      if (const Place start =
              *known ? (*known)->end_in(text_, *place_of(previous)) : std::nullopt) {
        return start;
      }
    }
    const Conversation before = first_messages(marked_, turn);
    const MarkedText prompted(render_(before, true));
    const std::size_t prompt = shared_size(prompted.text, MarkedText(render_(before, false)).text);
    const auto lead_from = [&](std::size_t place) {
      return Lead{prompted.text.substr(place), prompt - std::min(place, prompt)};
    };
    // The last mark that both texts have.
    std::size_t from = 0;
    std::size_t to = 0;
    for (const auto& [message, place] : prompted.places) {
      if (place < from || !place_of(message)) continue;
      from = place;
      to = *place_of(message);
    }
    if (const Place start = lead_from(from).end_in(text_, to)) {
      if (known && to == place_of(previous)) *known = lead_from(from);
      return start;
    }
    // An unmarked turn since then has been rewritten. Both texts still have the tag that closes it.
    for (const std::string_view tag : {tag_at_end(text_.substr(0, done_)), {format_.closing}}) {
      if (tag.empty() || done_ <= to) continue;
      for (std::size_t at = from; (at = find(prompted.text, tag, at)) != nowhere;) {
        at += tag.size();
        if (const Place start = lead_from(at).end_in(text_, done_)) return start;
      }
    }
    return std::nullopt;
  }

  // The turn as the only one: its text from its mark on, if it has one there and in the whole, and
  // else from its start. With it comes the place in the whole that this stands for.
  std::pair<std::string, std::size_t> alone(std::size_t turn, std::size_t start) const {
    if (is_plain(turn) && after_mark_of(turn).empty()) return {format_.ending, *place_of(turn)};
    Conversation small = format_.opening;
    small.tools = plain_.tools;
    const std::string prompted = render_(small, true);
    small.messages.push_back(marked_.messages[turn]);
    auto [text, places, first_places] = MarkedText(render_(small, false));
    const bool is_marked = place_of(turn) && places.contains(turn);
    text.erase(0, is_marked ? places[turn] : shared_size(prompted, text));
    if (text.ends_with(format_.trailer)) text.resize(text.size() - format_.trailer.size());
    return {text, is_marked ? *place_of(turn) : start};
  }

  Place end_of(std::size_t turn, std::size_t start) const {
    const auto [last, from] = alone(turn, start);
    if (from < start) return std::nullopt;
    std::string inner = last;
    if (inner.ends_with(format_.ending)) {
      inner.replace(inner.size() - format_.ending.size(), nowhere, format_.inner_ending);
    }
    for (const std::string_view text : {last, inner}) {
      if (text_.substr(from).starts_with(text)) return from + text.size();
    }
    // The template has rewritten the turn, which still has its closing tag as many times.
    const std::string_view tag = last.ends_with(format_.closing) && !format_.closing.empty()
                                     ? format_.closing
                                     : tag_at_end(last);
    if (tag.empty()) return std::nullopt;
    std::size_t end = from;
    for (std::size_t at = 0; (at = find(last, tag, at)) != nowhere; at += tag.size()) {
      end = find(text_, tag, end);
      if (end == nowhere) return std::nullopt;
      end += tag.size();
    }
    return end;
  }

  const Conversation& plain_;
  std::string_view text_;
  const TurnFormat& format_;
  const RenderChat& render_;
  Conversation marked_;
  std::map<std::size_t, std::size_t> places_;
  // What follows a plain message's mark, by its role and by what its content has after the mark.
  std::map<std::pair<std::string_view, std::string_view>, std::optional<Lead>> leads_;
  std::size_t done_ = 0;  // where the last turn ended
};

// The tag or end-of-text that closes a turn, as a view into `last`, which is what follows the last
// turn's content. `shared` is the start of `last` that inner turns have too. The rest, such as
// Phi-3's end-of-text, ends only the conversation.
std::string_view closing_in(std::string_view last, std::string_view shared,
                            std::string_view end_of_text) {
  if (const std::size_t place = find(shared, end_of_text);
      place != nowhere && !end_of_text.empty()) {
    return last.substr(place, end_of_text.size());
  }
  const std::string_view final_tag = tag_at_end(jinja::strip_right(last));
  if (shared == last && !final_tag.empty()) return final_tag;
  for (; !last.empty(); last.remove_prefix(1)) {
    if (!end_of_text.empty() && last.starts_with(end_of_text))
      return last.substr(0, end_of_text.size());
    if (!tag_at_start(last).empty()) break;
  }
  return tag_at_start(last);
}

// `last` and `inner` follow the content of a last turn, and of one that another follows.
void find_endings(std::string_view last, std::string_view inner, std::string_view end_of_text,
                  TurnFormat& format) {
  const std::string_view shared = last.substr(0, shared_size(last, inner));
  const std::string_view closing = closing_in(last, shared, end_of_text);
  const std::size_t place = closing.empty() ? nowhere : closing.data() - last.data();
  format.closing = closing;
  format.ending = last.substr(0, place == nowhere ? nowhere : place + format.closing.size());
  format.trailer = last.substr(format.ending.size());
  format.inner_ending = shared.substr(0, format.ending.size());
  if (shared.size() == place) format.inner_ending += tag_at_start(inner.substr(place));
}

TurnFormat probe(const RenderChat& render, const Conversation& opening,
                 std::string_view end_of_text) {
  TurnFormat format{.opening = opening};
  const std::string prompted = render(opening, true);
  const std::size_t prompt = shared_size(prompted, render(opening, false));
  format.prompt = prompted.substr(prompt);
  Conversation longer = opening;
  longer.add("assistant", mark_of(0));
  const MarkedText last(render(longer, false));
  longer.add("user", "Thanks");
  const MarkedText inner(render(longer, false));
  if (!last.places.contains(0) || !inner.places.contains(0)) {
    refuse(
        "the template does not show what the assistant says. Give another as data.chat_template.");
  }
  format.header =
      format.prompt.substr(0, std::max(shared_size(prompted, last.text), prompt) - prompt);
  find_endings(std::string_view(last.text).substr(last.places.at(0)),
               std::string_view(inner.text).substr(inner.places.at(0)), end_of_text, format);
  return format;
}

}  // namespace

TurnFormat probe_turn_format(const RenderChat& render, const jinja::Value& tools,
                             std::string_view end_of_text) {
  Conversation opening{.tools = tools};
  opening.add("user", "Hello");
  try {
    return probe(render, opening, end_of_text);
  } catch (const InputError&) {
    // Some templates insist on a system prompt.
    opening.add("system", "Help");
    std::ranges::reverse(opening.messages);
    return probe(render, opening, end_of_text);
  }
}

std::vector<Range> find_turns(const Conversation& conversation, std::string_view text,
                              const TurnFormat& format, const RenderChat& render) {
  return TurnFinder(conversation, text, format, render).run();
}

}  // namespace plait
