#pragma once

// Collectives for the host's own bookkeeping. Most follow a binomial tree, so a rank of a group of
// N talks to at most log2(N) others, where `ProcessGroup::exchange` talks to all.

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "core/communicator.h"

namespace plait {

// A rank's place in the tree, whose root is rank 0. A subtree is a run of consecutive ranks.
struct TreeNode {
  TreeNode(int rank, int size);

  int parent = -1;            // The root has none.
  std::vector<int> children;  // In rising order.
};

void send_bytes(Communicator& group, std::span<const std::byte> bytes, int peer);
void receive_bytes(Communicator& group, std::span<std::byte> bytes, int peer);
void broadcast_bytes(Communicator& group, std::span<std::byte> bytes);

// Collective. Gives every rank the first rank's `value`.
template <class T>
  requires std::is_trivially_copyable_v<T>
T broadcast(Communicator& group, T value) {
  broadcast_bytes(group, std::as_writable_bytes(std::span(&value, 1)));
  return value;
}

// Collective. Gives every rank all ranks' values, folded in rank order by `merge(lower, higher)`,
// which must be associative.
template <class T, class Merge>
  requires std::is_trivially_copyable_v<T>
T all_reduce(Communicator& group, T value, const Merge& merge) {
  const TreeNode node(group.rank(), group.size());
  for (const int child : node.children) {
    T theirs = value;
    receive_bytes(group, std::as_writable_bytes(std::span(&theirs, 1)), child);
    value = merge(value, theirs);
  }
  if (node.parent >= 0) send_bytes(group, std::as_bytes(std::span(&value, 1)), node.parent);
  return broadcast(group, value);
}

// Collective. Gives every rank the first rank's `values`, however many they are.
template <class T>
  requires std::is_trivially_copyable_v<T>
std::vector<T> broadcast(Communicator& group, std::vector<T> values) {
  values.resize(broadcast(group, values.size()));
  broadcast_bytes(group, std::as_writable_bytes(std::span(values)));
  return values;
}

// Collective. Gives every rank the text of the lowest rank whose own is not empty.
std::string first_text(Communicator& group, std::string own);

// Collective. Gives the first rank all ranks' texts, by rank, and the others none.
std::vector<std::string> gather_texts(Communicator& group, std::string own);

// Collective. Refuses, on all ranks, unless each has the same `text`. The message names `what`
// ("the config"), a rank in the minority, and the first line in which it differs.
void require_agreement(ProcessGroup& group, std::string_view what, std::string_view text);

}  // namespace plait
