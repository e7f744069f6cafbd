#include "parallel/ranks/tree.h"

#include <algorithm>
#include <functional>
#include <string>
#include <vector>

#include "core/error.h"

namespace plait {
namespace {

// Tensors have no type of one byte, so bytes travel padded to whole words.
std::vector<std::int32_t> words_for(std::size_t bytes) {
  return std::vector<std::int32_t>(bytes / sizeof(std::int32_t) + 1);
}

Tensor view_of(std::vector<std::int32_t>& words) {
  return Tensor::at(words.data(), DType::i32, 1, std::ssize(words));
}

void send_text(Communicator& group, const std::string& text, int peer) {
  const std::size_t size = text.size();
  send_bytes(group, std::as_bytes(std::span(&size, 1)), peer);
  if (size > 0) send_bytes(group, std::as_bytes(std::span(text)), peer);
}

std::string receive_text(Communicator& group, int peer) {
  std::size_t size = 0;
  receive_bytes(group, std::as_writable_bytes(std::span(&size, 1)), peer);
  std::string text(size, '\0');
  if (size > 0) receive_bytes(group, std::as_writable_bytes(std::span(text)), peer);
  return text;
}

std::string_view line_around(std::string_view text, std::size_t position) {
  text.remove_prefix(text.substr(0, position).rfind('\n') + 1);
  text = text.substr(0, text.find('\n'));
  return text.substr(std::min(text.find_first_not_of(' '), text.size()));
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

void broadcast_bytes(Communicator& group, std::span<std::byte> bytes) {
  const TreeNode node(group.rank(), group.size());
  if (node.parent >= 0) receive_bytes(group, bytes, node.parent);
  for (const int child : node.children) send_bytes(group, bytes, child);
}

std::string first_text(Communicator& group, std::string own) {
  const TreeNode node(group.rank(), group.size());
  for (const int child : node.children) {
    std::string theirs = receive_text(group, child);
    if (own.empty()) own = std::move(theirs);
  }
  if (node.parent >= 0) {
    send_text(group, own, node.parent);
    own = receive_text(group, node.parent);
  }
  for (const int child : node.children) send_text(group, own, child);
  return own;
}

std::vector<std::string> gather_texts(Communicator& group, std::string own) {
  const TreeNode node(group.rank(), group.size());
  std::vector<std::string> texts;
  texts.push_back(std::move(own));
  for (const int child : node.children) {
    // A child's subtree has as many ranks as lie between it and its parent.
    const int end = std::min(2 * child - group.rank(), group.size());
    for (int rank = child; rank < end; ++rank) texts.push_back(receive_text(group, child));
  }
  if (node.parent < 0) return texts;
  for (const std::string& text : texts) send_text(group, text, node.parent);
  return {};
}

void require_agreement(ProcessGroup& group, std::string_view what, std::string_view text) {
  const std::vector<std::string> hashes =
      group.exchange(std::to_string(std::hash<std::string_view>{}(text)));
  if (std::ranges::count(hashes, hashes.front()) == group.size()) return;

  const auto votes = [&](const std::string& hash) { return std::ranges::count(hashes, hash); };
  const auto usual = std::ranges::max_element(hashes, {}, votes) - hashes.begin();
  const auto odd = std::ranges::find_if(hashes, [&](auto& hash) { return hash != hashes[usual]; }) -
                   hashes.begin();
  const bool quoted = group.rank() == usual || group.rank() == odd;
  const std::vector<std::string> texts = group.exchange(quoted ? text : "");
  const std::size_t position =
      std::ranges::mismatch(texts[odd], texts[usual]).in1 - texts[odd].begin();
  refuse(
      "The ranks disagree on {}: rank {} has \"{}\" where rank {} has \"{}\". Give every host the "
      "same program, arguments and files.",
      what, odd, line_around(texts[odd], position), usual, line_around(texts[usual], position));
}

}  // namespace plait
