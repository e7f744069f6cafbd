#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/error.h"
#include "core/file.h"
#include "data/tokenizer/tokenizer.h"

namespace plait {

// The loss mask, stored in the ids: in the cache and on the way there, this bit is set for a token
// that does not count in the loss, such as a prompt's.
constexpr TokenId no_loss_bit = 1 << 30;

// Where a file keeps its ids: little-endian integers, one after another.
struct TokenLayout {
  Index offset = 0;  // in bytes
  Index count = 0;
  int width = 2;             // in bytes: 1, 2, 4 or 8
  bool has_prompts = false;  // Some ids have `no_loss_bit`.
  std::uint64_t digest = 0;  // a hash of all ids, if the file has one
  bool has_conversations = false;
  // The lengths of a tokenized file's records follow its ids, as int32. Other files list none.
  Index records = 0;
  // Each three of those are one pair: the prompt that its texts share, if they do, and the rest of
  // the chosen and of the rejected one.
  bool has_preferences = false;
};

// A file no longer holds the tokens that it was opened with.
class CorpusChanged : public InputError {
 public:
  using InputError::InputError;
};

// The files that were opened last, so that a corpus of any number holds few descriptors. Threads
// may share one.
class OpenFiles {
 public:
  struct Entry {
    InputFile file;
    FileStamp stamp = file.stamp();  // when it was opened
  };

  // Calls `check` on a file that it has to open.
  std::shared_ptr<const Entry> get(const std::filesystem::path& path,
                                   const std::function<void(const Entry&)>& check);

 private:
  std::mutex mutex_;
  std::deque<std::shared_ptr<const Entry>> entries_;
};

// An array of token ids, in a file of any format or in memory. It holds no descriptor.
class TokenFile {
 public:
  // A tokenized copy is known by its header, since another process may write the same one again.
  struct Copy {
    std::filesystem::path path;
    std::string header;
  };

  // `source` is the user's file, and `stamp` is from before anything was read of it.
  TokenFile(const std::filesystem::path& source, FileStamp stamp, TokenLayout layout,
            std::optional<Copy> copy = {});
  TokenFile(std::string name, std::vector<TokenId> ids, bool has_prompts = false);

  const std::string& name() const { return name_; }
  const TokenLayout& layout() const { return layout_; }

  // Refuses an id of `vocabulary` or more. `weights` gets the loss mask, unless it is empty.
  void read(Index offset, std::span<TokenId> ids, std::span<float> weights, Index vocabulary,
            OpenFiles& open_files) const;
  // What to tell the user, if the file has changed since it was opened.
  std::optional<std::string> find_change() const;
  std::vector<std::int32_t> record_lengths(OpenFiles& open_files) const;

 private:
  template <class Stored>
  void read_as(Index offset, std::span<TokenId> ids, std::span<float> weights, Index vocabulary,
               OpenFiles& open_files) const;
  void read_bytes(Index offset, std::span<std::byte> bytes, OpenFiles& open_files) const;

  std::string name_;
  std::optional<FileStamp> stamp_;  // none for ids in memory
  std::optional<Copy> copy_;
  std::vector<TokenId> in_memory_;
  TokenLayout layout_;
};

// The bytes of ids that are `width` bytes wide, 2 or 4.
std::string pack_ids(std::span<const TokenId> ids, int width);

// The width that the ids of a vocabulary need.
constexpr int id_width(Index vocabulary) { return vocabulary <= 65536 ? 2 : 4; }

}  // namespace plait
