#include "launcher/config/yaml.h"

#include <algorithm>
#include <map>
#include <sstream>

#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include "core/error.h"
#include "core/file.h"
#include "data/json.h"
#include "data/words.h"

namespace plait {
namespace {

constexpr std::size_t max_depth = 32;
// These two count what aliases expand to, and the copies that anchors keep.
constexpr Index max_values = 50'000;
constexpr Index max_text_bytes = 8 << 20;

// Builds the tree from the parser's events, so that the limits hold while it grows.
class TreeBuilder final : public YAML::EventHandler {
 public:
  TreeBuilder(std::string source, bool numbers_lines)
      : source_(std::move(source)), numbers_lines_(numbers_lines) {}

  Yaml take() { return std::move(root_); }

  std::string place_of(const YAML::Mark& mark) const {
    return numbers_lines_ ? fmt::format("{}:{}", source_, mark.line + 1) : source_;
  }

  void OnDocumentStart(const YAML::Mark& /*mark*/) override {}
  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    add_leaf({.place = place_of(mark)}, anchor);
  }
  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& text) override {
    add_leaf({.kind = Yaml::Kind::scalar,
              .text = text,
              .place = place_of(mark),
              .is_quoted = tag != "?"},
             anchor);
  }
  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    if (!anchors_.contains(anchor))
      refuse("{}: an alias is inside its own anchor.", place_of(mark));
    count(anchors_.at(anchor), open_.size());
    add(anchors_.at(anchor), YAML::NullAnchor);
  }
  void OnSequenceStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    open({.kind = Yaml::Kind::list, .place = place_of(mark)}, anchor);
  }
  void OnMapStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    open({.kind = Yaml::Kind::map, .place = place_of(mark)}, anchor);
  }
  void OnSequenceEnd() override { close(); }
  void OnMapEnd() override { close(); }

 private:
  struct Collection {
    Yaml value;
    YAML::anchor_t anchor;
  };

  void count(const Yaml& value, std::size_t depth) {
    if (depth > max_depth) {
      refuse("{}: is nested more than {} levels deep. Is it a config?", value.place, max_depth);
    }
    text_bytes_ += std::ssize(value.key) + std::ssize(value.text);
    if (++values_ > max_values || text_bytes_ > max_text_bytes) {
      refuse("{}: the limit is {} values and {} bytes of text, with aliases expanded. Use fewer.",
             value.place, max_values, max_text_bytes);
    }
    for (const Yaml& item : value.items) count(item, depth + 1);
  }

  void add_leaf(Yaml value, YAML::anchor_t anchor) {
    count(value, open_.size());
    add(std::move(value), anchor);
  }

  void open(Yaml value, YAML::anchor_t anchor) {
    count(value, open_.size());
    open_.push_back({std::move(value), anchor});
  }

  void close() {
    auto [value, anchor] = std::move(open_.back());
    open_.pop_back();
    if (value.kind == Yaml::Kind::map) value.items = pair_up(std::move(value.items));
    add(std::move(value), anchor);
  }

  void add(Yaml value, YAML::anchor_t anchor) {
    if (anchor != YAML::NullAnchor) {
      count(value, open_.size());
      anchors_[anchor] = value;
    }
    if (!open_.empty()) {
      open_.back().value.items.push_back(std::move(value));
    } else if (root_.kind == Yaml::Kind::null) {
      root_ = std::move(value);
    } else if (value.kind != Yaml::Kind::null) {
      refuse("{}: a second YAML document starts here. Remove the '---' above it.", value.place);
    }
  }

  // A map's items arrive as key, value, key, value. Its own keys win over merged ones.
  static std::vector<Yaml> pair_up(std::vector<Yaml> flat) {
    std::vector<Yaml> items;
    std::vector<Yaml> merged;
    std::map<std::string, std::string> places;
    for (std::size_t i = 0; i + 1 < flat.size(); i += 2) {
      const Yaml& key = flat[i];
      Yaml& value = flat[i + 1];
      if (key.kind != Yaml::Kind::scalar) refuse("{}: a key must be a plain name.", key.place);
      if (const auto [first, fresh] = places.emplace(key.text, key.place); !fresh) {
        refuse("{}: '{}' is given twice, first at {}. Keep one.", key.place, key.text,
               first->second);
      }
      value.key = key.text;
      value.place = key.place;
      if (key.text != "<<") {
        items.push_back(std::move(value));
      } else if (value.kind == Yaml::Kind::list) {
        merged = std::move(value.items);
      } else {
        merged.push_back(std::move(value));
      }
    }
    for (Yaml& map : merged) {
      if (map.kind != Yaml::Kind::map) refuse("{}: '<<' merges maps only.", map.place);
      for (Yaml& item : map.items) {
        if (places.emplace(item.key, item.place).second) items.push_back(std::move(item));
      }
    }
    return items;
  }

  std::string source_;
  bool numbers_lines_;
  Yaml root_;
  std::vector<Collection> open_;
  std::map<YAML::anchor_t, Yaml> anchors_;
  Index values_ = 0;
  Index text_bytes_ = 0;
};

Yaml parse(const std::string& text, TreeBuilder builder) {
  // Inside brackets the scanner reads ahead to the end, before the builder sees any value.
  const auto is_mark = [](char c) {
    return std::string_view("[{,:?&*!").find(c) != std::string::npos;
  };
  if (std::count_if(text.begin(), text.end(), is_mark) > 2 * max_values) {
    refuse("{}: has too many values. The limit is {}.", builder.place_of({}), max_values);
  }
  std::istringstream stream(text);
  try {
    YAML::Parser parser(stream);
    // The parser makes no progress on a stray comma, and reports empty documents for ever.
    for (int documents = 0; parser.HandleNextDocument(builder); ++documents) {
      if (documents > 16) throw YAML::ParserException(YAML::Mark(), "stray punctuation");
    }
  } catch (const YAML::Exception& error) {
    refuse("{}: is not valid YAML: {}. Check the indentation, the brackets and the quotes.",
           builder.place_of(error.mark), error.msg);
  }
  return builder.take();
}

// Text that is pasted from a web page has no-break spaces in its indentation and after its keys.
std::string with_plain_spaces(std::string_view line) {
  constexpr std::string_view no_break_space = "\xc2\xa0";
  std::string plain;
  while (!line.empty()) {
    const bool separates = plain.empty() || plain.ends_with(' ') || plain.ends_with(':');
    const bool replace = separates && line.starts_with(no_break_space);
    plain += replace ? ' ' : line.front();
    line.remove_prefix(replace ? no_break_space.size() : 1);
  }
  return plain;
}

// Makes every line end in "\n", and refuses what yaml-cpp would misread or report obscurely.
std::string tidy_lines(std::string_view text, const std::string& file) {
  // JSON is YAML too, but for its tabs, which mean nothing between braces.
  const bool is_json = trim(text).starts_with('{');
  std::string tidy;
  for (int line_number = 1; !text.empty(); ++line_number) {
    const std::string line = with_plain_spaces(take_line(text));
    if (line.find('\0') != std::string_view::npos) {
      refuse("{}: is not UTF-8 text. Name a YAML file, saved as UTF-8.", file);
    }
    const std::string_view content = trim(line);
    const bool has_tab = !content.empty() && line[line.find_first_not_of(' ')] == '\t';
    if (has_tab && !is_json && !content.starts_with('#')) {
      refuse("{}:{}: is indented with a tab, which YAML forbids. Use spaces.", file, line_number);
    }
    // In a block scalar, a line that starts with # is text, so it keeps its indentation.
    tidy += content.empty() || has_tab || is_json ? content : std::string_view(line);
    tidy += '\n';
  }
  return tidy;
}

bool is_bare_word(std::string_view text) {
  constexpr std::string_view reserved[] = {"true", "false", "yes", "no", "on", "off", "null"};
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '_' || c == '-' || c == '.' || c == '/';
  };
  return !text.empty() && (std::isalpha(text.front() & 0xff) != 0 || text.front() == '/') &&
         std::all_of(text.begin(), text.end(), is_plain) &&
         std::count(std::begin(reserved), std::end(reserved), lower_case(text)) == 0;
}

std::string one_line(const Yaml& value, const auto& write_key, const auto& write_leaf) {
  const bool is_map = value.kind == Yaml::Kind::map;
  if (!is_map && value.kind != Yaml::Kind::list) return write_leaf(value);
  std::string line;
  for (const Yaml& item : value.items) {
    if (!line.empty()) line += ", ";
    line += (is_map ? write_key(item.key) + ": " : "") + one_line(item, write_key, write_leaf);
  }
  return is_map ? "{" + line + "}" : "[" + line + "]";
}

}  // namespace

Yaml read_yaml(const std::filesystem::path& file) {
  return parse(tidy_lines(read_text(file, max_yaml_bytes), file.string()),
               TreeBuilder(file.string(), /*numbers_lines=*/true));
}

Yaml parse_yaml(const std::string& text, const std::string& place) {
  return parse(text, TreeBuilder(place, /*numbers_lines=*/false));
}

std::string yaml_string(std::string_view text) {
  if (is_bare_word(text)) return std::string(text);
  std::string quoted = "\"";
  for (const unsigned char letter : text) {
    if (letter == '"' || letter == '\\') quoted += '\\';
    quoted += std::iscntrl(letter) != 0 ? fmt::format("\\x{:02x}", letter) : std::string(1, letter);
  }
  return quoted + '"';
}

std::string yaml_line(const Yaml& value) {
  return one_line(value, yaml_string, [](const Yaml& leaf) {
    if (leaf.kind == Yaml::Kind::null) return std::string("~");
    const bool bare = parse_number(leaf.text) || leaf.text == "true" || leaf.text == "false";
    return bare ? leaf.text : yaml_string(leaf.text);
  });
}

std::string json_line(const Yaml& value) {
  const auto json_string = [](std::string_view text) { return json_text(text); };
  return one_line(value, json_string, [&](const Yaml& leaf) -> std::string {
    if (leaf.kind == Yaml::Kind::null) return "null";
    if (leaf.is_quoted) return json_string(leaf.text);
    if (parse_number(leaf.text) && Json::accept(leaf.text)) return leaf.text;
    const std::optional<bool> flag = parse_bool(leaf.text);
    return flag ? json_text(*flag) : json_string(leaf.text);
  });
}

}  // namespace plait
