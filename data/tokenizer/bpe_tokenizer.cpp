// Runs a TokenizerSpec.

#include <algorithm>
#include <charconv>
#include <utility>

#include "data/tokenizer/added_tokens.h"
#include "data/tokenizer/bpe.h"
#include "data/tokenizer/normalizer.h"
#include "data/tokenizer/pattern.h"
#include "data/tokenizer/spec.h"
#include "data/tokenizer/utf8.h"

namespace plait {
namespace {

using Prefix = PreTokenizer::Prefix;
using Behavior = PreTokenizer::Behavior;

// Whether a run of the text goes into one piece with the run before it.
bool joins(Behavior behavior, bool follows_match, bool is_match) {
  if (behavior == Behavior::merged_with_previous) return is_match && !follows_match;
  if (behavior == Behavior::merged_with_next) return follows_match && !is_match;
  return behavior == Behavior::contiguous && is_match == follows_match;
}

// Calls `take` with each piece of the text. Some may be empty.
template <class Take>
void split(const PreTokenizer& step, const Pattern& pattern, std::string_view text,
           const Take& take) {
  Range piece;
  bool follows_match = false;
  Index done = 0;
  const auto add_run = [&](Index end, bool is_match) {
    if (!joins(step.behavior, follows_match, is_match)) take(std::exchange(piece, {done, done}));
    if (step.behavior != Behavior::removed || !is_match) piece.end = end;
    follows_match = is_match;
    done = end;
  };
  Pattern::Matches matches(pattern, text);
  while (const std::optional<Range> match = matches.next()) {
    if (done < match->begin) add_run(match->begin, step.inverts);
    add_run(match->end, !step.inverts);
  }
  if (done < std::ssize(text)) add_run(std::ssize(text), step.inverts);
  take(piece);
}

// Without the bytes at its ends that belong to characters beyond them.
std::string_view whole_characters(std::string_view text) {
  while (!text.empty() && is_utf8_continuation(text.front())) text.remove_prefix(1);
  return text.substr(0, valid_utf8_size(text));
}

// The byte that a token such as <0x0A> stands for.
std::optional<char> fallback_byte(std::string_view token) {
  std::uint8_t byte = 0;
  if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>') ||
      std::from_chars(&token[3], &token[5], byte, 16).ptr != &token[5]) {
    return std::nullopt;
  }
  return static_cast<char>(byte);
}

// How a piece of text begins, which decides whether it gets a space in front.
enum class Start { of_text, of_piece, at_cut, after_prompt };

struct Piece {
  std::string_view text;
  Start start;

  bool continues() const { return start == Start::at_cut || start == Start::after_prompt; }

  Piece part(Range range) const {
    return {text.substr(range.begin, range.size()), range.begin == 0 ? start : Start::of_piece};
  }
};

class BpeTokenizer final : public Tokenizer {
 public:
  explicit BpeTokenizer(const TokenizerSpec& spec)
      : Tokenizer(spec.traits),
        normalizers_(spec.normalizers),
        prepends_mark_(spec.normalizer_prepends_mark),
        normalizer_marks_spaces_(spec.normalizer_marks_spaces),
        has_marks_(normalizer_marks_spaces_ ||
                   std::ranges::any_of(spec.pre_tokenizers, &PreTokenizer::marks_spaces)),
        cuts_(possible_cuts(spec)),
        pre_tokenizers_(spec.pre_tokenizers),
        bpe_(spec.bpe, spec.traits.vocabulary_size),
        raw_tokens_(added_tokens(spec, /*normalized=*/false)),
        normalized_tokens_(added_tokens(spec, /*normalized=*/true)),
        unmarked_tokens_(unmarked_added_tokens(spec)) {
    for (const PreTokenizer& step : pre_tokenizers_) {
      patterns_.push_back(step.pattern.empty() ? std::nullopt
                                               : std::optional(Pattern(step.pattern)));
      // Only the first step can tell a cut from the start of a piece.
      cuts_need_space_ |= step.prefix == Prefix::always && &step != pre_tokenizers_.data();
      drops_first_space_ |= step.prefix != Prefix::never && step.marks_spaces;
    }
    spell_tokens(spec);
  }

  void encode_continuation(std::string_view text, std::vector<TokenId>& ids) const override {
    encode_piece({text, Start::after_prompt}, ids);
  }

  void encode_part(std::string_view part, bool is_first, std::vector<TokenId>& ids) const override {
    encode_piece({part, is_first ? Start::of_text : Start::at_cut}, ids);
  }

  std::size_t last_cut(std::string_view window) const override {
    if (cuts_ == Cuts::nowhere) return 0;
    // An added token that touches the cut must lie inside the window, even if written with marks.
    const Index margin = 4 + std::ssize(metaspace) * reach();
    for (Index place = std::ssize(window) - margin; place >= margin; --place) {
      if (can_cut(window.substr(place - margin, margin), window.substr(place, margin)))
        return place;
    }
    return 0;
  }

  std::optional<std::string_view> spelling(TokenId id, bool is_first) const override {
    if (id < 0 || id >= std::ssize(spellings_) || spellings_[id].empty()) return std::nullopt;
    const std::string_view text = spellings_[id];
    return text.substr(is_first && drops_first_space_ && text.starts_with(' ') ? 1 : 0);
  }

 private:
  // How many bytes beside a cut can have a say in it.
  Index reach() const {
    return unmarked_tokens_.longest_size() + max_replacement_bytes * std::ssize(normalizers_);
  }

  void encode_piece(Piece whole, std::vector<TokenId>& ids) const {
    Bpe::Scratch scratch;
    around_added_tokens(raw_tokens_, whole, ids, [&](Piece raw) {
      const std::string text = normalized(raw);
      around_added_tokens(normalized_tokens_, {text, raw.start}, ids,
                          [&](Piece piece) { pre_tokenize(0, piece, scratch, ids); });
    });
  }

  std::vector<AddedToken> added_tokens(const TokenizerSpec& spec, bool normalized) const {
    std::vector<AddedToken> tokens;
    for (AddedToken token : spec.added_tokens) {
      if (token.is_normalized != normalized) continue;
      if (token.is_special && spec.splits_special_tokens) continue;
      if (normalized) token.text = this->normalized({token.text, Start::of_piece});
      tokens.push_back(std::move(token));
    }
    return tokens;
  }

  static std::vector<AddedToken> unmarked_added_tokens(const TokenizerSpec& spec) {
    std::vector<AddedToken> tokens;
    for (const AddedToken& token : spec.added_tokens) {
      const auto add = [&](std::string_view marked) {
        const std::string text = replaced(marked, metaspace, " ");
        tokens.push_back({text});
        if (token.is_normalized && spec.normalizer_prepends_mark) tokens.push_back({" " + text});
      };
      add(token.text);
      if (token.is_normalized && !spec.normalizers.empty())
        add(normalize(spec.normalizers, token.text));
    }
    return tokens;
  }

  void spell_tokens(const TokenizerSpec& spec) {
    for (TokenId id = 0; id < traits().vocabulary_size; ++id)
      spellings_.push_back(bpe_.text_of(id));
    for (const AddedToken& token : spec.added_tokens) spellings_[token.id] = token.text;
    for (std::string& text : spellings_) {
      if (has_marks_) text = replaced(text, metaspace, " ");
      const std::optional<char> byte = fallback_byte(text);
      if (byte && spec.bpe.has_byte_fallback) text = *byte;
    }
  }

  std::string normalized(Piece piece) const {
    std::string text = normalize(normalizers_, piece.text);
    if (normalizer_marks_spaces_) text = replaced(text, " ", metaspace);
    if (prepends_mark_ && !piece.continues() && !text.empty()) text.insert(0, metaspace);
    return text;
  }

  // Appends the added tokens in a piece, and in their order calls `encode` for what lies between.
  template <class Encode>
  static void around_added_tokens(const AddedTokenFinder& finder, Piece piece,
                                  std::vector<TokenId>& ids, const Encode& encode) {
    Index done = 0;
    for (auto match = finder.find(piece.text, 0); match;
         match = finder.find(piece.text, match->text.end)) {
      if (done < match->taken.begin) encode(piece.part({done, match->taken.begin}));
      ids.push_back(match->id);
      done = match->taken.end;
    }
    if (done < std::ssize(piece.text)) encode(piece.part({done, std::ssize(piece.text)}));
  }

  void pre_tokenize(std::size_t index, Piece piece, Bpe::Scratch& scratch,
                    std::vector<TokenId>& ids) const {
    if (piece.text.empty()) return;
    if (index == pre_tokenizers_.size()) {
      if (cuts_ == Cuts::between_words) return bpe_.encode_word(piece.text, scratch, ids);
      return bpe_.encode_long(piece.text, scratch, ids);
    }
    const PreTokenizer& step = pre_tokenizers_[index];
    const bool wants_prefix =
        step.prefix == Prefix::always
            ? !piece.continues() || (piece.start == Start::at_cut && index > 0)
            : step.prefix == Prefix::at_text_start && piece.start == Start::of_text;
    std::string spaced;
    if (step.marks_spaces || wants_prefix) {
      const std::string_view space = step.marks_spaces ? metaspace : " ";
      spaced = replaced(piece.text, " ", space);
      if (wants_prefix && !spaced.starts_with(space)) spaced.insert(0, space);
      piece.text = spaced;
    }
    const std::optional<Pattern>& pattern = patterns_[index];
    if (!pattern) return pre_tokenize(index + 1, piece, scratch, ids);
    split(step, *pattern, piece.text,
          [&](Range range) { pre_tokenize(index + 1, piece.part(range), scratch, ids); });
  }

  bool can_cut(std::string_view before, std::string_view after) const {
    const std::string_view left = last_character(before);
    const std::string_view right = after.substr(0, first_character(after).size);
    const std::string pair = std::string(left).append(right);
    if (is_utf8_continuation(right[0]) || valid_utf8_size(pair) < pair.size()) return false;
    if (cuts_need_space_ && right != " ") return false;
    const bool separates =
        cuts_ == Cuts::between_words
            ? word_boundary_.occurs_in(pair)
            : bpe_.never_joins(left, has_marks_ && right == " " ? metaspace : right);
    // White space before the cut could belong to an added token on either side.
    if (!separates || left == metaspace || space_.occurs_in(left)) return false;
    if (touches_added_token(before, after)) return false;
    return normalizers_.empty() ||
           survives_normalizers(whole_characters(before), whole_characters(after));
  }

  bool touches_added_token(std::string_view before, std::string_view after) const {
    const std::string unmarked = replaced(before, metaspace, " ");
    return unmarked_tokens_.any_touches(unmarked + replaced(after, metaspace, " "),
                                        std::ssize(unmarked));
  }

  // Whether the rewritten text can still be cut at the same place.
  bool survives_normalizers(std::string_view before, std::string_view after) const {
    const std::size_t first_size = first_character(after).size;
    if (before.empty() || after.size() == first_size) return false;
    const std::string around =
        std::string(last_character(before))
            .append(after, 0, first_size + first_character(after.substr(first_size)).size);
    if (!leaves_alone(normalizers_, around)) return false;
    const std::string normal_before = normalize(normalizers_, before);
    const std::string normal_after = normalize(normalizers_, after);
    return std::min(std::ssize(normal_before), std::ssize(normal_after)) >= reach() &&
           !touches_added_token(normal_before, normal_after);
  }

  std::vector<Normalizer> normalizers_;
  bool prepends_mark_;
  bool normalizer_marks_spaces_;
  bool has_marks_;
  bool drops_first_space_ = prepends_mark_;
  bool cuts_need_space_ = false;
  Cuts cuts_;
  std::vector<PreTokenizer> pre_tokenizers_;
  std::vector<std::optional<Pattern>> patterns_;
  Pattern word_boundary_{word_boundary};
  Pattern space_{R"(\s)"};
  Bpe bpe_;
  AddedTokenFinder raw_tokens_;
  AddedTokenFinder normalized_tokens_;
  AddedTokenFinder unmarked_tokens_;  // all of them, with spaces for marks
  std::vector<std::string> spellings_;
};

}  // namespace

std::shared_ptr<const Tokenizer> make_tokenizer(const TokenizerSpec& spec) {
  return std::make_shared<BpeTokenizer>(spec);
}

}  // namespace plait
