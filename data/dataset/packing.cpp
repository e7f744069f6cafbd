#include "data/dataset/packing.h"

#include <algorithm>
#include <map>
#include <numeric>

namespace plait {
namespace {

// Takes the longest first, and gives each the fullest bin that has room. Returns each one's bin.
std::vector<Index> best_fit_decreasing(const std::vector<Index>& sizes, Index capacity) {
  std::vector<Index> order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](Index item) { return sizes[item]; });

  std::vector<Index> bins(sizes.size());
  std::map<Index, std::vector<Index>> by_room;
  Index opened = 0;
  for (const Index item : order) {
    auto fullest = by_room.lower_bound(sizes[item]);
    if (fullest == by_room.end()) fullest = by_room.emplace(capacity, std::vector{opened++}).first;
    bins[item] = fullest->second.back();
    const Index room = fullest->first - sizes[item];
    fullest->second.pop_back();
    if (fullest->second.empty()) by_room.erase(fullest);
    if (room > 0) by_room[room].push_back(bins[item]);
  }
  return bins;
}

// Numbers the bins in the order of their first items, and returns how many there are.
Index renumber(std::vector<Index>& bins) {
  std::vector<Index> numbers(bins.size(), -1);
  Index count = 0;
  for (Index& bin : bins) {
    if (numbers[bin] < 0) numbers[bin] = count++;
    bin = numbers[bin];
  }
  return count;
}

}  // namespace

bool is_in_any(std::span<const Range> ranges, Index token) {
  const auto range = std::ranges::upper_bound(ranges, token, {}, &Range::end);
  return range != ranges.end() && range->begin <= token;
}

RecordLength longest_record(const SamplePacking& packing) {
  const std::vector<Index>& bounds = packing.record_bounds;
  RecordLength longest;
  for (std::size_t record = 0; record + 1 < bounds.size(); ++record) {
    if (is_in_any(packing.streams, bounds[record])) continue;
    const Index places = bounds[record + 1] - bounds[record] - 1;
    if (places > longest.places) longest = {static_cast<Index>(record) + 1, places};
  }
  return longest;
}

PackedRecords::PackedRecords(std::span<const Index> bounds, Index seq_len,
                             std::span<const Range> streams, bool whole_or_none) {
  std::vector<Index> firsts;
  std::vector<Index> places;
  for (std::size_t record = 0; record + 1 < bounds.size(); ++record) {
    const Index targets = bounds[record + 1] - bounds[record] - 1;
    const bool is_whole = targets <= seq_len || is_in_any(streams, bounds[record]);
    const Index kept = is_whole ? targets : whole_or_none ? 0 : seq_len;
    for (Index done = 0; done < kept; done += seq_len) {
      firsts.push_back(bounds[record] + done);
      places.push_back(std::min(kept - done, seq_len));
      filled_places_ += places.back();
    }
    splits_texts_ |= kept > seq_len;
    cut_records_ += kept < targets ? 1 : 0;
    cut_tokens_ += targets - kept;
  }

  std::vector<Index> samples = best_fit_decreasing(places, seq_len);
  starts_.resize(renumber(samples) + 1);
  for (const Index sample : samples) ++starts_[sample + 1];
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  records_.resize(samples.size());
  std::vector<Index> next = starts_;
  for (std::size_t record = 0; record < samples.size(); ++record) {
    records_[next[samples[record]]++] = Range{0, places[record] + 1}.shifted(firsts[record]);
  }
}

}  // namespace plait
