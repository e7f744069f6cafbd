#pragma once

#include <cstddef>
#include <cstring>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "core/range.h"

namespace plait {

// Of a text file, which may have been saved as UTF-16 or UTF-32, or with a byte-order mark.
struct Encoding {
  std::string_view name = "UTF-8";
  std::string_view byte_order_mark = {};

  bool is_utf8() const { return name == "UTF-8"; }

  // Appends `bytes` to `text` as UTF-8, and returns how many of them that took. It stops before a
  // character that is invalid or cut short. UTF-8 itself is passed on unchecked.
  std::size_t decode(std::string_view bytes, std::string& text) const;
};

constexpr std::string_view utf8_byte_order_mark = "\xef\xbb\xbf";

// By the byte-order mark that a file starts with. Without one, it is UTF-8.
Encoding encoding_of(std::string_view start);

// Tells one state of a file from another, without reading it.
struct FileStamp {
  Index size = 0;
  Index modified_ns = 0;

  bool operator==(const FileStamp&) const = default;
};

// Empty if there is no such file.
std::optional<FileStamp> stamp_of(const std::filesystem::path& path);

// As std::filesystem::exists, but false for a path that cannot be looked at.
bool is_there(const std::filesystem::path& path);
// Whether anything has that name, even a link that leads nowhere.
bool is_taken(const std::filesystem::path& path);

// A file that is read by offset and never mapped, so that its pages do not count as our memory.
// Every fault is an InputError that names the file. Threads may share one.
class InputFile {
 public:
  explicit InputFile(std::filesystem::path path);
  InputFile(InputFile&& other) noexcept;
  InputFile& operator=(InputFile&&) = delete;
  ~InputFile();

  const std::filesystem::path& path() const { return path_; }
  Index size() const { return size_; }
  // As it is now, even if it has been moved or removed.
  FileStamp stamp() const;

  void read(Index offset, std::span<std::byte> out) const;
  std::string read(Index offset, Index bytes) const;
  // In the host's byte order.
  template <class T>
  T read_value(Index offset) const {
    T value;
    std::memcpy(static_cast<void*>(&value), read(offset, sizeof value).data(), sizeof value);
    return value;
  }

 private:
  std::filesystem::path path_;
  int descriptor_ = -1;
  Index size_ = 0;
};

// A file that appears under its name whole and synced, or not at all.
// Every fault is a RunError that names the file.
class OutputFile {
 public:
  explicit OutputFile(std::filesystem::path path);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  Index size() const { return size_; }
  // Where the bytes are until `commit`.
  const std::filesystem::path& draft() const { return draft_; }

  void append(std::span<const std::byte> bytes) { write(size_, bytes); }
  void append(std::string_view text) { append(std::as_bytes(std::span(text))); }
  void write(Index offset, std::span<const std::byte> bytes);
  void commit();

 private:
  [[noreturn]] void fail_with_errno() const;

  std::filesystem::path path_;
  std::filesystem::path draft_;
  int descriptor_ = -1;
  Index size_ = 0;
};

// A whole text file as UTF-8 without a byte-order mark, whether it was saved so or as UTF-16 or
// UTF-32. Refuses a file of more than `max_bytes`.
std::string read_text(const std::filesystem::path& path, Index max_bytes);

// Replaces the file in one step.
void write_file(const std::filesystem::path& path, std::string_view bytes);

// Makes the creation, renaming and removal of a folder's entries survive a power cut.
void sync_folder(const std::filesystem::path& folder);

}  // namespace plait
