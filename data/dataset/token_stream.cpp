#include "data/dataset/token_stream.h"

#include <algorithm>
#include <atomic>

#include "core/error.h"
#include "data/dataset/token_file.h"
#include "data/hasher.h"

namespace plait {

struct TokenStream::Files {
  std::vector<TokenFile> list;
  std::vector<Index> starts;  // of each file in the stream, and then the stream's end
  Index vocabulary = 0;
  bool has_prompts = false;
  bool has_conversations = false;
  bool lists_records = false;
  std::shared_ptr<OpenFiles> open;
  mutable std::atomic<std::size_t> turns = 0;  // of find_change
};

TokenStream::TokenStream(std::vector<TokenFile> files, Index vocabulary,
                         std::shared_ptr<OpenFiles> open_files) {
  const auto all = std::make_shared<Files>();
  all->list = std::move(files);
  all->starts = {0};
  all->vocabulary = vocabulary;
  all->open = open_files ? std::move(open_files) : std::make_shared<OpenFiles>();
  for (const TokenFile& file : all->list) {
    all->starts.push_back(all->starts.back() + file.layout().count);
    all->has_prompts |= file.layout().has_prompts;
    all->has_conversations |= file.layout().has_conversations;
    all->lists_records |= file.layout().records > 0;
  }
  range_ = {0, all->starts.back()};
  files_ = all;
}

std::string TokenStream::name() const {
  const std::vector<TokenFile>& list = files_->list;
  if (list.size() <= 1) return list.empty() ? "no file" : list[0].name();
  return fmt::format("{} and {} more", list[0].name(), list.size() - 1);
}

bool TokenStream::counts_every_token() const { return !files_->has_prompts; }

bool TokenStream::has_conversations() const { return files_->has_conversations; }

bool TokenStream::lists_records() const { return files_->lists_records; }

std::vector<Range> TokenStream::plain_files(bool with_records) const {
  std::vector<Range> ranges;
  for (std::size_t file = 0; file < files_->list.size(); ++file) {
    const TokenLayout& layout = files_->list[file].layout();
    if (layout.has_prompts || layout.has_conversations || (layout.records > 0 && !with_records))
      continue;
    const Range part = intersect({files_->starts[file], files_->starts[file + 1]}, range_);
    if (!part.empty()) ranges.push_back(part.shifted(-range_.begin));
  }
  return ranges;
}

std::vector<Index> TokenStream::record_bounds(std::optional<TokenId> end_of_text,
                                              const Progress& progress) const {
  constexpr Index block_size = Index{1} << 20;
  std::vector<Index> bounds = {0};
  const auto add = [&](Index bound) {
    if (bound > bounds.back() && bound <= size()) bounds.push_back(bound);
  };
  std::vector<TokenId> ids;
  for (std::size_t file = 0; file < files_->list.size(); ++file) {
    const Range whole =
        Range{files_->starts[file], files_->starts[file + 1]}.shifted(-range_.begin);
    const Range part = intersect(whole, {0, size()});
    if (part.empty()) continue;
    if (files_->list[file].layout().records > 0) {
      Index end = whole.begin;
      const int documents = files_->list[file].layout().has_preferences ? 3 : 1;
      Index count = 0;
      for (const Index length : files_->list[file].record_lengths(*files_->open)) {
        end += length;
        if (++count % documents == 0) add(end);
      }
    } else if (end_of_text) {
      for (Index first = part.begin; first < part.end; first += block_size) {
        ids.resize(std::min(block_size, part.end - first));
        read(first, ids);
        for (Index i = 0; i < std::ssize(ids); ++i) {
          if (ids[i] == *end_of_text) add(first + i + 1);
        }
        const Index width = files_->list[file].layout().width;
        if (progress)
          progress("Finding the records", (first + std::ssize(ids)) * width, size() * width);
      }
    }
    add(part.end);
  }
  return bounds;
}

std::vector<std::pair<std::string, Index>> TokenStream::places_of(
    std::span<const Index> bounds, std::optional<TokenId> end_of_text) const {
  const std::vector<Index>& starts = files_->starts;
  TokenStream whole = *this;
  whole.range_ = {0, starts.back()};
  const std::vector<Index> all = whole.record_bounds(end_of_text);
  std::vector<std::pair<std::string, Index>> places;
  for (const Index bound : bounds.first(bounds.size() - 1)) {
    const Index start = bound + range_.begin;
    const Index file = std::ranges::upper_bound(starts, start) - starts.begin() - 1;
    places.emplace_back(files_->list[file].name(), std::ranges::upper_bound(all, start) -
                                                       std::ranges::lower_bound(all, starts[file]));
  }
  return places;
}

std::vector<RejectedAnswer> TokenStream::rejected_answers() const {
  std::vector<RejectedAnswer> answers;
  for (std::size_t file = 0; file < files_->list.size(); ++file) {
    const TokenLayout& layout = files_->list[file].layout();
    if (!layout.has_preferences || layout.records == 0) continue;
    const std::vector<std::int32_t> lengths = files_->list[file].record_lengths(*files_->open);
    Index first = files_->starts[file] - range_.begin;
    for (std::size_t prompt = 0; prompt + 2 < lengths.size(); prompt += 3) {
      answers.push_back({first + lengths[prompt] + lengths[prompt + 1], lengths[prompt]});
      first = answers.back().start + lengths[prompt + 2];
    }
  }
  return answers;
}

TokenStream TokenStream::slice(Range range) const {
  TokenStream part = *this;
  part.range_ = intersect(range_, range.shifted(range_.begin));
  return part;
}

void TokenStream::read(Index offset, std::span<TokenId> ids, std::span<float> weights) const {
  if (offset < 0 || std::ssize(ids) > size() - offset) {
    fail("{}: has {} tokens, but {} were asked for at {}.", name(), size(), ids.size(), offset);
  }
  const std::vector<Index>& starts = files_->starts;
  offset += range_.begin;
  while (!ids.empty()) {
    const Index file = std::ranges::upper_bound(starts, offset) - starts.begin() - 1;
    const Index count = std::min(std::ssize(ids), starts[file + 1] - offset);
    files_->list[file].read(offset - starts[file], ids.first(count),
                            weights.first(weights.empty() ? 0 : count), files_->vocabulary,
                            *files_->open);
    offset += count;
    ids = ids.subspan(count);
    if (!weights.empty()) weights = weights.subspan(count);
  }
}

std::optional<std::string> TokenStream::find_change(Index max_files) const {
  const std::vector<TokenFile>& list = files_->list;
  for (Index i = 0; i < std::min(max_files, std::ssize(list)); ++i) {
    if (auto change = list[files_->turns++ % list.size()].find_change()) return change;
  }
  return std::nullopt;
}

std::uint64_t TokenStream::fingerprint() const {
  constexpr Index windows = 128;
  constexpr Index window_size = 65536;
  constexpr Index head_size = 256;

  Hasher hash;
  std::vector<TokenId> ids;
  std::vector<float> weights;
  const auto add_tokens = [&](Range range) {
    range = intersect(range, {0, size()});
    if (range.empty()) return;
    ids.resize(range.size());
    weights.resize(range.size());
    read(range.begin, ids, weights);
    hash.add_array(ids);
    hash.add_array(weights);
  };

  hash.add_number(size());
  // The windows tile a short stream, and reach from end to end of a long one.
  const Index spare = std::max<Index>(0, size() - windows * window_size);
  for (Index window = 0; window < windows; ++window) {
    const Index begin = window * window_size + spare * window / (windows - 1);
    add_tokens({begin, begin + window_size});
  }
  if (spare == 0) return hash.value();
  for (std::size_t file = 0; file < files_->list.size(); ++file) {
    const Index begin = files_->starts[file] - range_.begin;
    add_tokens({begin, begin + head_size});
    hash.add_number(files_->list[file].layout().digest);
  }
  return hash.value();
}

}  // namespace plait
