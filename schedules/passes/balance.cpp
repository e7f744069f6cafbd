#include <algorithm>
#include <limits>
#include <numeric>

#include "core/range.h"
#include "schedules/passes/graph_passes.h"

namespace plait {
namespace {

// Linear partitioning by dynamic programming. Place i is the cut after the first i pieces.
class Balancer {
 public:
  Balancer(const std::vector<double>& costs, int stages)
      : stages_(stages), pieces_(std::ssize(costs)), before_(pieces_ + 1) {
    std::partial_sum(costs.begin(), costs.end(), before_.begin() + 1);
    limit_ = least_limit();
  }

  // Of the divisions within the limit, the one with the least sum of squared costs.
  std::vector<int> starts() const {
    std::vector<Ends> ends = possible_ends();
    for (int stage = 1; stage <= stages_; ++stage) {
      choose_starts(ends[stage - 1], ends[stage - 1].places, ends[stage], ends[stage].places);
    }
    std::vector<int> starts(stages_);
    Index end = pieces_;
    for (int stage = stages_; stage > 0; --stage) {
      starts[stage - 1] = end = ends[stage].best[end - ends[stage].places.begin].start;
    }
    return starts;
  }

 private:
  struct Division {
    double score = 0;
    Index start = 0;  // Of its last stage.
  };

  // Where some number of stages may end, and the best way to get to each place.
  struct Ends {
    Range places;
    std::vector<Division> best;
  };

  double cost(Index start, Index end) const { return before_[end] - before_[start]; }

  Index latest_end(Index start, double limit) const {
    const auto fits = [&](double sum) { return sum - before_[start] <= limit; };
    return std::partition_point(before_.begin() + start, before_.end(), fits) - before_.begin() - 1;
  }

  Index earliest_start(Index end) const {
    const auto is_too_early = [&](double sum) { return before_[end] - sum > limit_; };
    return std::partition_point(before_.begin(), before_.begin() + end, is_too_early) -
           before_.begin();
  }

  // The cost of the costliest stage, by bisection down to adjacent numbers.
  double least_limit() const {
    double low = 0, high = before_.back();
    for (double middle = high / 2; low < middle && middle < high; middle = (low + high) / 2) {
      Index end = 0;
      for (int stage = 0; stage < stages_; ++stage) end = latest_end(end, middle);
      (end == pieces_ ? high : low) = middle;
    }
    return high;
  }

  // By the number of stages: the places that they reach, and from which the others reach the end.
  std::vector<Ends> possible_ends() const {
    std::vector<Ends> ends(stages_ + 1);
    for (Index stage = 0, latest = 0; stage <= stages_;
         ++stage, latest = latest_end(latest, limit_)) {
      ends[stage].places.end = std::min(latest, pieces_ - (stages_ - stage)) + 1;
    }
    for (Index stage = stages_, earliest = pieces_; stage >= 0;
         --stage, earliest = earliest_start(earliest)) {
      ends[stage].places.begin = std::max(earliest, stage);
      ends[stage].best.resize(ends[stage].places.size());
    }
    return ends;
  }

  // Divide and conquer: the best start is monotonic in the end, so that of the middle end bounds
  // the search on either side.
  void choose_starts(const Ends& from, Range starts, Ends& to, Range ends) const {
    if (ends.empty()) return;
    const Index end = std::midpoint(ends.begin, ends.end - 1);
    Division best = {std::numeric_limits<double>::infinity()};
    const Range possible = intersect(starts, {earliest_start(end), end});
    for (Index start = possible.begin; start < possible.end; ++start) {
      const double score =
          from.best[start - from.places.begin].score + cost(start, end) * cost(start, end);
      if (score < best.score) best = {score, start};
    }
    to.best[end - to.places.begin] = best;
    choose_starts(from, {starts.begin, best.start + 1}, to, {ends.begin, end});
    choose_starts(from, {best.start, starts.end}, to, {end + 1, ends.end});
  }

  int stages_;
  Index pieces_;
  std::vector<double> before_;  // By place: the cost of the pieces before it.
  double limit_ = 0;
};

}  // namespace

std::vector<int> balanced_starts(const std::vector<double>& costs, int stages) {
  return Balancer(costs, stages).starts();
}

}  // namespace plait
