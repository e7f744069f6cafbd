#include "data/dataset/text_reader.h"

#include <algorithm>
#include <array>
#include <utility>

#include "core/error.h"
#include "data/tokenizer/utf8.h"
#include "data/words.h"

namespace plait {
namespace {

using namespace std::string_view_literals;

// The bytes that a file starts with, and its format.
constexpr std::pair<std::string_view, std::string_view> other_formats[] = {
    {"\x1f\x8b\x08", "twice compressed"},
    {"\x28\xb5\x2f\xfd", "twice compressed"},
    {"\xfd\x37zXZ", "xz"},
    {"\x5d\0\0"sv, "lzma"},
    {"LZIP\x01", "lzip"},
    {"\x04\x22\x4d\x18", "LZ4"},
    {"\x02\x21\x4c\x18", "LZ4"},
    {"\x89LZO\0"sv, "lzop"},
    {"\x1f\x9d", "compress"},
    {"\xff\x06\0\0sNaPpY"sv, "Snappy"},
    {"7z\xbc\xaf\x27\x1c", "7-Zip"},
    {"Rar!\x1a\x07", "RAR"},
    {"SQLite format 3\0"sv, "SQLite"},
    {"\x89HDF\r\n", "HDF5"},
    {"%PDF-1.", "PDF"},
    {"\xd0\xcf\x11\xe0", "Microsoft Office"},
    {"\x80\x04\x95", "pickle"},
    {"\x80\x05\x95", "pickle"},
    {"PK\x03\x04", "zip"},
    {"PAR1\x15", "Parquet"},
    {"ARROW1\0"sv, "Arrow"},
    {"\x93NUMPY", "NumPy"},
    {"version https://git-lfs", "Git LFS pointer"}};

constexpr std::size_t head_size = 512;

std::string_view other_format(std::string_view head, const std::filesystem::path& path) {
  // These have no signature, or one that text may have too.
  const std::string ending = lower_case(path.extension().string());
  if (ending == ".br") return "Brotli";
  if (ending == ".zz") return "zlib";
  if (ending == ".arrow") return "Arrow";
  for (const auto& [bytes, name] : other_formats) {
    if (head.starts_with(bytes)) return name;
  }
  // The level of compression lies between the two.
  if (head.size() > 4 && head.starts_with("BZh") && head.substr(4, 6) == "1AY&SY") return "bzip2";
  constexpr std::size_t tar_magic_offset = 257;
  const std::string_view magic = head.substr(std::min(tar_magic_offset, head.size()));
  return magic.starts_with("ustar\0"sv) || magic.starts_with("ustar  \0"sv) ? "tar" : "";
}

// In Latin script nearly every other byte is zero, and the rest are not.
bool looks_like_utf16(std::string_view head) {
  std::array<std::size_t, 2> zeros{};
  for (std::size_t i = 0; i < head.size(); ++i) zeros[i % 2] += head[i] == '\0';
  const auto [fewer, more] = std::minmax(zeros[0], zeros[1]);
  return head.size() >= 8 && fewer == 0 && more >= head.size() * 2 / 5;
}

}  // namespace

TextReader::TextReader(const std::filesystem::path& path) : source_(path) {
  source_.read(head_size, ahead_);
  const std::string head = ahead_;
  if (const std::string_view name = other_format(head, path); !name.empty()) {
    refuse(
        "{}: is a {} file. Unpack or convert it. Give text, or a file whose name ends as its "
        "format's does: .jsonl, .json, .csv or .tsv, each also with .gz or .zst; .parquet; or .bin "
        "for tokens.",
        path.string(), name);
  }
  encoding_ = encoding_of(head);
  bytes_given_ = std::ssize(encoding_.byte_order_mark);
  ahead_.erase(0, bytes_given_);
  if (bytes_given_ == 0 && looks_like_utf16(head)) {
    refuse("{}: looks like UTF-16 without a byte-order mark. Save it as UTF-8.", path.string());
  }
}

std::optional<Index> TextReader::verbatim_start() const {
  if (!encoding_.is_utf8() || source_.is_compressed()) return std::nullopt;
  return std::ssize(encoding_.byte_order_mark);
}

void TextReader::read(Index bytes, std::string& text) {
  constexpr Index longest_character = 4;
  bytes = std::max(bytes, longest_character);
  // One more byte tells whether the text ends here.
  source_.read(std::max<Index>(0, bytes + 1 - std::ssize(ahead_)), ahead_);
  // A character that the block cuts waits for the next block.
  const std::size_t used = encoding_.decode(std::string_view(ahead_).substr(0, bytes), text);
  if (used == 0 && !at_end()) {
    refuse("{}: starts as {}, but is not valid at byte {}. Save it as UTF-8.",
           file().path().string(), encoding_.name, bytes_given_);
  }
  ahead_.erase(0, used);
  bytes_given_ += used;
}

void require_utf8(std::string_view text, std::string_view file, Index first_line) {
  const std::size_t valid = valid_utf8_size(text);
  if (valid == text.size()) return;
  refuse(
      "{}:{}: is not UTF-8: it has the byte 0x{:02X}. Save it as UTF-8, for example with "
      "`iconv -f WINDOWS-1252 -t UTF-8`.",
      file, first_line + std::ranges::count(text.substr(0, valid), '\n'),
      static_cast<unsigned char>(text[valid]));
}

}  // namespace plait
