#pragma once

#include <functional>
#include <iterator>
#include <type_traits>
#include <vector>

namespace plait {

// {f(0), f(1), ..., f(count - 1)}, computed in that order.
template <class Count, class F>
auto tabulated(Count count, const F& f) {
  std::vector<std::decay_t<decltype(f(count))>> results;
  results.reserve(count);
  for (Count index = 0; index < count; ++index) results.push_back(f(index));
  return results;
}

// f(item) for each item in turn. `f` may be a pointer to a member.
auto mapped(const auto& items, const auto& f) {
  return tabulated(std::size(items), [&](std::size_t i) { return std::invoke(f, items[i]); });
}

}  // namespace plait
