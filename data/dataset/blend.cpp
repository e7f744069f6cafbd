#include "data/dataset/blend.h"

#include <algorithm>
#include <utility>

#include "core/mapped.h"
#include "data/hasher.h"

namespace plait {

Blend::Blend(std::vector<Source> sources)
    : sources_(std::move(sources)), interleaving_(mapped(sources_, &Source::weight)) {
  for (const Source& source : sources_) first_position_ += source.start;
}

Index Blend::count() const {
  Index sum = 0;
  for (const Source& source : sources_) sum += source.samples.count();
  return sum;
}

Index Blend::tokens() const {
  Index sum = 0;
  for (const Source& source : sources_) sum += source.samples.tokens().size();
  return sum;
}

Blend::Place Blend::at(Index position) const {
  const Interleaving::Turn turn = interleaving_.at(position - first_position_);
  const Source& source = sources_[turn.source];
  return {source, source.start + turn.earlier};
}

std::vector<Index> Blend::given_before(Index position) const {
  std::vector<Index> given = interleaving_.counts(position - first_position_);
  for (std::size_t i = 0; i < given.size(); ++i) given[i] += sources_[i].start;
  return given;
}

void Blend::read(Range positions, Batch& batch) const {
  batch.reset(positions.size(), sources_.front().samples.seq_len());
  for (Index row = 0; row < positions.size(); ++row) {
    const auto [source, position] = at(positions.begin + row);
    source.samples.read_row(position, batch, row);
  }
}

Index Blend::counted_tokens(Range positions) const {
  if (std::ranges::all_of(sources_, &Samples::counts_every_token, &Source::samples)) {
    return positions.size() * sources_.front().samples.seq_len();
  }
  Index sum = 0;
  for (Index i = positions.begin; i < positions.end; ++i) {
    const auto [source, position] = at(i);
    sum += source.samples.counted_tokens({position, position + 1});
  }
  return sum;
}

std::optional<std::string> Blend::find_change() const {
  for (const Source& source : sources_) {
    if (auto change = source.samples.tokens().find_change()) return change;
  }
  return std::nullopt;
}

std::uint64_t joint_fingerprint(const std::vector<std::uint64_t>& fingerprints) {
  if (fingerprints.size() == 1) return fingerprints.front();
  Hasher hash;
  hash.add_array(fingerprints);
  return hash.value();
}

}  // namespace plait
