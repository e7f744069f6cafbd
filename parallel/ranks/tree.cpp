#include "parallel/ranks/tree.h"

#include <algorithm>

namespace plait {
namespace {

// Tensors have no type of one byte, so bytes travel padded to whole words.
std::vector<std::int32_t> words_for(std::size_t bytes) {
  return std::vector<std::int32_t>(bytes / sizeof(std::int32_t) + 1);
}

Tensor view_of(std::vector<std::int32_t>& words) {
  return Tensor::at(words.data(), DType::i32, 1, std::ssize(words));
}

}  // namespace

TreeNode::TreeNode(int rank, int size) {
  for (int distance = 1; distance < size && parent < 0; distance *= 2) {
    if ((rank & distance) != 0) {
      parent = rank - distance;
    } else if (rank + distance < size) {
      children.push_back(rank + distance);
    }
  }
}

void send_bytes(Communicator& group, std::span<const std::byte> bytes, int peer) {
  std::vector<std::int32_t> words = words_for(bytes.size());
  std::copy_n(bytes.data(), bytes.size(), reinterpret_cast<std::byte*>(words.data()));
  group.run({.kind = Transfer::Kind::send, .input = view_of(words), .peer = peer});
}

void receive_bytes(Communicator& group, std::span<std::byte> bytes, int peer) {
  std::vector<std::int32_t> words = words_for(bytes.size());
  group.run({.kind = Transfer::Kind::receive, .output = view_of(words), .peer = peer});
  std::copy_n(reinterpret_cast<const std::byte*>(words.data()), bytes.size(), bytes.data());
}

}  // namespace plait
