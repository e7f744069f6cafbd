#include "core/file.h"

#include <cerrno>
#include <cstdint>
#include <cstring>
#include <random>

#include <fcntl.h>
#include <iconv.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/error.h"

namespace plait {
namespace {

FileStamp stamp_from(const struct stat& status) {
  return {status.st_size, status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec};
}

}  // namespace

std::size_t Encoding::decode(std::string_view bytes, std::string& text) const {
  if (is_utf8()) {
    text += bytes;
    return bytes.size();
  }
  iconv_t converter = iconv_open("UTF-8", std::string(name).c_str());
  if (reinterpret_cast<std::intptr_t>(converter) == -1) {
    refuse("This system cannot convert {}. Save the file as UTF-8.", name);
  }
  std::string converted(2 * bytes.size(), '\0');
  char* in = const_cast<char*>(bytes.data());
  char* out = converted.data();
  std::size_t in_left = bytes.size();
  std::size_t out_left = converted.size();
  iconv(converter, &in, &in_left, &out, &out_left);
  iconv_close(converter);
  text.append(converted.data(), out);
  return bytes.size() - in_left;
}

Encoding encoding_of(std::string_view start) {
  using namespace std::string_view_literals;
  // UTF-32LE's mark starts with UTF-16LE's, and so comes first.
  constexpr Encoding marked[] = {{"UTF-32LE", "\xff\xfe\0\0"sv},
                                 {"UTF-32BE", "\0\0\xfe\xff"sv},
                                 {"UTF-16LE", "\xff\xfe"},
                                 {"UTF-16BE", "\xfe\xff"},
                                 {"UTF-8", utf8_byte_order_mark}};
  for (const Encoding& encoding : marked) {
    if (start.starts_with(encoding.byte_order_mark)) return encoding;
  }
  return {};
}

std::optional<FileStamp> stamp_of(const std::filesystem::path& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return std::nullopt;
  return stamp_from(status);
}

bool is_there(const std::filesystem::path& path) {
  std::error_code ignored;
  return exists(path, ignored);
}

bool is_taken(const std::filesystem::path& path) {
  std::error_code ignored;
  return exists(symlink_status(path, ignored));
}

InputFile::InputFile(std::filesystem::path path) : path_(std::move(path)) {
  struct stat status{};
  if (stat(path_.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) {
    refuse("{}: is {}. Name a regular file.", path_.string(),
           S_ISDIR(status.st_mode) ? "a folder" : "a pipe or a device");
  }
  descriptor_ = open(path_.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor_ < 0) {
    refuse("{}: cannot be read: {}. Check the path.", path_.string(), std::strerror(errno));
  }
  size_ = stamp().size;  // The path may have named another file before it was opened.
}

InputFile::InputFile(InputFile&& other) noexcept
    : path_(std::move(other.path_)),
      descriptor_(std::exchange(other.descriptor_, -1)),
      size_(other.size_) {}

InputFile::~InputFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

FileStamp InputFile::stamp() const {
  struct stat status{};
  if (fstat(descriptor_, &status) != 0) {
    refuse("{}: cannot be read: {}.", path_.string(), std::strerror(errno));
  }
  return stamp_from(status);
}

void InputFile::read(Index offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const ssize_t count = pread(descriptor_, out.data(), out.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) refuse("{}: cannot be read: {}.", path_.string(), std::strerror(errno));
    if (count == 0) refuse("{}: is cut short: byte {} is missing.", path_.string(), offset);
    offset += count;
    out = out.subspan(count);
  }
}

std::string InputFile::read(Index offset, Index bytes) const {
  if (offset < 0 || bytes < 0 || bytes > size_ - offset) {
    refuse("{}: is cut short or damaged: it has {} bytes, but {} are expected at byte {}.",
           path_.string(), size_, bytes, offset);
  }
  std::string text(bytes, '\0');
  read(offset, std::as_writable_bytes(std::span(text)));
  return text;
}

OutputFile::OutputFile(std::filesystem::path path)
    : path_(std::move(path)),
      draft_(fmt::format("{}.{:08x}.draft", path_.string(), std::random_device()())),
      descriptor_(open(draft_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) fail_with_errno();
}

OutputFile::~OutputFile() {
  close(descriptor_);
  if (!draft_.empty()) unlink(draft_.c_str());
}

void OutputFile::write(Index offset, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = pwrite(descriptor_, bytes.data(), bytes.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_with_errno();
    offset += count;
    bytes = bytes.subspan(count);
  }
  // Bounds the time that `commit` takes, which would otherwise look like a hang to other ranks.
  constexpr Index sync_bytes = 256 << 20;
  if (offset / sync_bytes > size_ / sync_bytes && fdatasync(descriptor_) != 0) fail_with_errno();
  size_ = std::max(size_, offset);
}

void OutputFile::commit() {
  if (fsync(descriptor_) != 0 || rename(draft_.c_str(), path_.c_str()) != 0) fail_with_errno();
  draft_.clear();
  sync_folder(std::filesystem::absolute(path_).parent_path());
}

void OutputFile::fail_with_errno() const {
  fail("{}: cannot be written: {}.", path_.string(), std::strerror(errno));
}

std::string read_text(const std::filesystem::path& path, Index max_bytes) {
  const InputFile file(path);
  if (file.size() > max_bytes) {
    refuse("{}: has {} bytes, and the limit for such a file is {}. Is it the right one?",
           path.string(), file.size(), max_bytes);
  }
  std::string bytes = file.read(0, file.size());
  const Encoding encoding = encoding_of(bytes);
  bytes.erase(0, encoding.byte_order_mark.size());
  if (encoding.is_utf8()) return bytes;
  std::string text;
  if (const std::size_t valid = encoding.decode(bytes, text); valid < bytes.size()) {
    refuse("{}: starts as {}, but is not valid at byte {}. Save it as UTF-8.", path.string(),
           encoding.name, encoding.byte_order_mark.size() + valid);
  }
  return text;
}

void write_file(const std::filesystem::path& path, std::string_view bytes) {
  OutputFile file(path);
  file.append(bytes);
  file.commit();
}

void sync_folder(const std::filesystem::path& folder) {
  // Some network file systems cannot sync a folder, and are durable without it.
  const int descriptor = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) return;
  fsync(descriptor);
  close(descriptor);
}

}  // namespace plait
