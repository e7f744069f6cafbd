#include "data/dataset/interleaving.h"

#include <cmath>
#include <numeric>
#include <set>
#include <utility>

namespace plait {

Index Interleaving::Fork::light_count(Index samples) const {
  constexpr __int128 half = __int128{1} << 63;
  return static_cast<Index>((__int128{samples} * light_share + half) >> 64);
}

Interleaving::Interleaving(std::span<const double> weights) {
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  std::set<std::pair<double, Index>> subtrees;
  for (const double weight : weights) {
    subtrees.emplace(weight / total, std::ssize(shares_));
    shares_.push_back(weight / total);
  }
  while (subtrees.size() > 1) {
    const auto [light_weight, light] = subtrees.extract(subtrees.begin()).value();
    const auto [heavy_weight, heavy] = subtrees.extract(subtrees.begin()).value();
    const double both = light_weight + heavy_weight;
    const double share = both > 0 ? light_weight / both : 0;
    subtrees.emplace(both, std::ssize(shares_) + std::ssize(forks_));
    forks_.push_back({light, heavy, static_cast<std::uint64_t>(std::ldexp(share, 64))});
  }
}

Interleaving::Turn Interleaving::at(Index position) const {
  const Index sources = std::ssize(shares_);
  Index node = sources + std::ssize(forks_) - 1;
  while (node >= sources) {
    const Fork& fork = forks_[node - sources];
    const Index to_light = fork.light_count(position);
    const bool is_light = fork.light_count(position + 1) > to_light;
    node = is_light ? fork.light : fork.heavy;
    position = is_light ? to_light : position - to_light;
  }
  return {node, position};
}

std::vector<Index> Interleaving::counts(Index samples) const {
  std::vector<Index> by_node(shares_.size() + forks_.size());
  by_node.back() = samples;
  // A fork comes after both its sides, so the last node is always one whose count is known.
  for (; by_node.size() > shares_.size(); by_node.pop_back()) {
    const Fork& fork = forks_[by_node.size() - 1 - shares_.size()];
    by_node[fork.light] = fork.light_count(by_node.back());
    by_node[fork.heavy] = by_node.back() - by_node[fork.light];
  }
  return by_node;
}

}  // namespace plait
