#include "parallel/runtime/feeder.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "core/error.h"

namespace plait {
namespace {

// Zero past the end, where the samples that pad the last micro-batch lie.
template <class T>
T at(std::span<const T> values, Index place) {
  return place < std::ssize(values) ? values[place] : T{};
}

}  // namespace

Feeder::Feeder(Executor& executor, Index sequence)
    : executor_(executor),
      sequence_(sequence),
      micro_batch_(ports().micro_batch_tokens / ports().positions.size()) {
  const Index count = ports()[input::tokens].rows / ports().positions.size();
  samples_ = Range{0, count}.shifted(count * executor.program().here.index(data_axis));
  bounds_.resize(count * sequence);
  for (const Ports::Feed& feed : ports().inputs) {
    mirrors_.emplace_back(executor.device(), feed.tensor);
  }
}

Index Feeder::length_of(Index sample) const {
  if (sample * sequence_ >= std::ssize(batch_.tokens)) return 0;
  return batch_.lengths.empty() ? sequence_ : batch_.lengths[sample];
}

void Feeder::load(const LocalBatch& batch) {
  batch_ = batch;
  const bool has_documents = static_cast<bool>(ports()[input::documents]);
  for (Index sample = 0; sample < samples_.size(); ++sample) {
    const auto first = static_cast<std::int32_t>(sample * sequence_);
    const auto last = static_cast<std::int32_t>(first + sequence_);
    const Index padding = first + length_of(sample);
    for (Bounds next{first, first}; next.document_end < last;) {
      std::int32_t& end = next.document_end;
      const std::int32_t begin = next.document_begin = end;
      end = has_documents ? begin + 1 : last;
      while (end < last && at(batch.positions, end) == at(batch.positions, end - 1) + 1) ++end;
      next.is_rejected = at(batch.preferences, begin) < 0;
      next.shared_prompt = next.is_rejected ? at(batch.positions, begin) : 0;
      if (!next.is_rejected) next.record_begin = begin;
      std::fill(&bounds_[begin], &bounds_[begin] + (end - begin), next);
    }
    for (Index place = padding; place < last; ++place) bounds_[place].record_begin = -1;
  }
}

Index Feeder::records() const {
  Index count = 0;
  for (Index place = 0; place < std::ssize(bounds_); ++place) {
    count += bounds_[place].record_begin == place ? 1 : 0;
  }
  return count;
}

void Feeder::feed(const MeanWeights& weights, Index step) const {
  for (std::size_t index = 0; index < mirrors_.size(); ++index) {
    const Input& input = ports().inputs[index].input;
    // The program writes the scores, and `parity` sees to the choices itself.
    if (input.name == input::scores.name || input == input::choices) continue;
    fill(input, mirrors_[index].host(), weights, step);
    mirrors_[index].upload();
  }
}

template <class ValueAt>
void Feeder::fill_rows(const Input& input, std::span<std::int32_t> out,
                       const ValueAt& value_at) const {
  const Range own = input.type.rows == RowSpace::tokens ? ports().positions : Range{0, sequence_};
  auto next = out.begin();
  for (Index sample = 0; sample < samples_.size(); ++sample) {
    const Range places = own.shifted(sample * sequence_);
    for (Index place = places.begin; place < places.end; ++place) {
      const Index source = place + input.shift;
      const bool exists = input.shift == 0 || (source >= bounds_[place].document_begin &&
                                               source < bounds_[place].document_end);
      *next++ = exists ? std::bit_cast<std::int32_t>(value_at(sample, source)) : 0;
    }
  }
}

void Feeder::fill(const Input& input, std::span<std::int32_t> out, const MeanWeights& weights,
                  Index step) const {
  const auto is = [&](const Input& kind) { return input.name == kind.name; };
  const auto ids = [&](const auto& id_at) {
    fill_rows(input, out,
              [&](Index sample, Index at) -> std::int32_t { return id_at(sample, at); });
  };
  const auto numbers = [&](const auto& number_at) {
    fill_rows(input, out, [&](Index sample, Index at) -> float { return number_at(sample, at); });
  };
  const auto is_padding = [&](Index place) { return bounds_[place].record_begin < 0; };

  if (is(input::tokens)) {
    ids([&](Index, Index place) { return at(batch_.tokens, place); });
  } else if (is(input::targets)) {
    ids([&](Index, Index place) { return at(batch_.targets, place); });
  } else if (is(input::positions)) {
    ids([&](Index, Index place) {
      return place - bounds_[place].document_begin + bounds_[place].shared_prompt;
    });
  } else if (is(input::samples)) {
    ids([&](Index sample, Index place) { return is_padding(place) ? -1 : sample % micro_batch_; });
  } else if (is(input::records)) {
    ids([&](Index, Index place) {
      return is_padding(place) ? -1 : bounds_[place].record_begin % (micro_batch_ * sequence_);
    });
  } else if (is(input::loss_mask)) {
    numbers([&](Index, Index place) { return at(batch_.weights, place); });
  } else if (is(input::preferences)) {
    numbers([&](Index, Index place) { return at(batch_.preferences, place); });
  } else if (is(input::reference)) {
    const Index columns = batch_.references.size() / std::max<std::size_t>(1, batch_.tokens.size());
    numbers(
        [&](Index, Index place) { return at(batch_.references, place * columns + input.number); });
  } else if (is(input::last_tokens)) {
    numbers([&](Index, Index place) {
      return !is_padding(place) &&
             (place + 1 == bounds_[place].document_end || is_padding(place + 1));
    });
  } else if (is(input::loss_weights)) {
    numbers([&](Index, Index place) { return at(batch_.weights, place) * weights.token; });
  } else if (is(input::record_weights)) {
    numbers([&](Index, Index at) { return bounds_[at].record_begin == at ? weights.record : 0; });
  } else if (is(input::pair_weights)) {
    numbers([&](Index sample, Index place) {
      return is_padding(place) ? 0 : weights.sample / length_of(sample) / length_of(sample);
    });
  } else if (is(input::documents) || is(input::second_documents)) {
    fill_documents(input, out);
  } else if (is(input::to_second_pass) || is(input::from_second_pass) || is(input::chosen_rows) ||
             is(input::rejected_rows)) {
    fill_row_indices(input, out);
  } else if (is(input::dropout_origin)) {
    for (Index index = 0; 2 * index < std::ssize(out); ++index) {
      out[2 * index] = step;
      out[2 * index + 1] = samples_.begin + index * micro_batch_;
    }
  } else if (is(input::counted_tokens) || is(input::counted_numbers)) {
    number_counted_tokens(input, out);
  } else {
    fail("the program asks for the input '{}', which no batch has.", input.name);
  }
}

void Feeder::fill_documents(const Input& input, std::span<std::int32_t> out) const {
  const bool has_two_passes = static_cast<bool>(ports()[input::second_documents]);
  const auto put = [&](Index place, Range document) {
    const Index first = place / sequence_ * sequence_;
    out[2 * place] = document.begin - first;
    out[2 * place + 1] = document.end - first;
  };
  for (Index place = 0; place < std::ssize(bounds_); ++place) {
    const Bounds& own = bounds_[place];
    const Range document = {own.document_begin - own.shared_prompt, own.document_end};
    const bool is_in_pass =
        !has_two_passes || own.is_rejected == (input == input::second_documents);
    put(place, is_in_pass ? document : Range{place, place + 1});
    if (!is_in_pass || place != own.document_begin) continue;
    for (Index copy = document.begin; copy < place; ++copy) put(copy, document);
  }
}

// Rows count from the start of their micro-batch.
void Feeder::fill_row_indices(const Input& input, std::span<std::int32_t> out) const {
  const auto row_of = [&](Index place) { return place % (micro_batch_ * sequence_); };
  for (Index place = 0; place < std::ssize(bounds_); ++place) {
    const Bounds& own = bounds_[place];
    out[place] = own.is_rejected != (input == input::chosen_rows) ? row_of(place) : -1;
    if (place != own.document_begin || own.record_begin < 0) continue;
    for (Index token = 0; token < own.shared_prompt; ++token) {
      const Index original = own.record_begin + token;
      const Index copy = place - own.shared_prompt + token;
      if (input == input::to_second_pass) out[copy] = row_of(original);
      if (input == input::from_second_pass) out[original] = row_of(copy);
    }
  }
}

// One stage has the score, and a context rank has its own tokens'. The others add zeros, so the
// sums over ranks round nothing.
std::vector<float> Feeder::whole_score(const Ports::Feed& port) const {
  std::vector<float> rows(port.tensor.size());
  executor_.read(port.tensor, rows.data());
  const bool is_by_token = port.input.type.rows == RowSpace::tokens;
  const Range own = is_by_token ? ports().positions : Range{0, sequence_};
  std::vector<float> by_place(bounds_.size());
  for (Index row = 0; row < port.tensor.rows; ++row) {
    const float* first = &rows[row * port.tensor.columns];
    by_place[row / own.size() * sequence_ + own.begin + row % own.size()] =
        std::accumulate(first, first + port.tensor.columns, 0.0);
  }
  const Tensor all = Tensor::at(by_place.data(), DType::f32, 1, std::ssize(by_place));
  for (const Axis axis : {pipeline_axis, context_axis}) {
    ProcessGroup& ranks = executor_.group(axis);
    if (ranks.size() == 1 || (axis == context_axis && !is_by_token)) continue;
    ranks.run({Transfer::Kind::all_reduce, all, all});
  }
  return by_place;
}

std::vector<RecordScores> Feeder::read_scores() const {
  std::vector<std::pair<RowSpace, std::vector<float>>> scores;
  for (const Ports::Feed& port : ports().inputs) {
    if (port.input.name == input::scores.name)
      scores.emplace_back(port.input.type.rows, whole_score(port));
  }
  std::vector<RecordScores> records;
  for (Index place = 0; place < std::ssize(bounds_); ++place) {
    const bool starts = bounds_[place].record_begin == place;
    const bool counts = at(batch_.weights, place) != 0;
    if (starts) {
      records.push_back(
          {samples_.begin + place / sequence_, 0, std::vector<double>(scores.size())});
    }
    if (counts) ++records.back().tokens;
    for (std::size_t index = 0; index < scores.size(); ++index) {
      const auto& [rows, by_place] = scores[index];
      if (rows == RowSpace::tokens ? counts : starts)
        records.back().values[index] += by_place[place];
    }
  }
  return records;
}

void Feeder::number_counted_tokens(const Input& input, std::span<std::int32_t> out) const {
  const Range own = ports().positions;
  const Index size = ports().micro_batch_tokens;
  const bool by_token = input == input::counted_numbers;
  std::ranges::fill(out, -1);
  std::vector<Index> counts(samples_.size() / micro_batch_);
  for (Index sample = 0; sample < samples_.size(); ++sample) {
    const Index micro_batch = sample / micro_batch_;
    Index token = sample % micro_batch_ * own.size();
    for (Index position = own.begin; position < own.end; ++position, ++token) {
      if (at(batch_.weights, sample * sequence_ + position) == 0) continue;
      const Index number = counts[micro_batch]++;
      out[micro_batch * size + (by_token ? token : number)] = by_token ? number : token;
    }
  }
  if (by_token) executor_.set_counted_tokens(std::move(counts), size);
}

}  // namespace plait
