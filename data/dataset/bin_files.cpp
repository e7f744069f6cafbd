#include "data/dataset/bin_files.h"

#include <algorithm>
#include <array>

#include "core/error.h"
#include "core/file.h"
#include "data/tokenizer/spec.h"
#include "data/words.h"

namespace plait {
namespace {

namespace fs = std::filesystem;

struct LlmcHeader {
  std::int32_t magic = 0;
  std::int32_t version = 0;
  std::int32_t count = 0;
  std::array<std::int32_t, 252> unused{};
  std::int32_t numbered_files = 0;  // our own use of a spare word: how many belong together
};
static_assert(sizeof(LlmcHeader) == 1024);

struct LlmcFormat {
  std::int32_t magic;
  std::int32_t version;
  int width;
};
constexpr LlmcFormat llmc_uint16 = {20240520, 1, 2};
constexpr LlmcFormat llmc_uint32 = {20240801, 7, 4};

std::optional<LlmcFormat> llmc_format(const InputFile& file) {
  const std::int32_t magic = file.size() < 4 ? 0 : file.read_value<std::int32_t>(0);
  if (magic == llmc_uint16.magic) return llmc_uint16;
  if (magic == llmc_uint32.magic) return llmc_uint32;
  return std::nullopt;
}

TokenLayout llmc_layout(const InputFile& file, LlmcFormat format) {
  const auto header = file.read_value<LlmcHeader>(0);
  if (header.version != format.version) {
    refuse("{}: is an llm.c token file of version {}, but only {} is known. Tokenize it again.",
           file.path().string(), header.version, format.version);
  }
  const TokenLayout layout{.offset = sizeof header, .count = header.count, .width = format.width};
  if (layout.offset + layout.count * layout.width != file.size()) {
    refuse(
        "{}: is cut short or damaged: its header says {} tokens, but it holds {}. Copy or tokenize "
        "it again.",
        file.path().string(), layout.count, (file.size() - layout.offset) / layout.width);
  }
  return layout;
}

int megatron_width(const InputFile& index, int type_code) {
  switch (type_code) {
    case 1: return 1;
    case 3:
    case 8: return 2;
    case 4: return 4;
    case 5: return 8;
    default:
      refuse("{}: has the element type {}, which is not one for token ids. Tokenize it again.",
             index.path().string(), type_code);
  }
}

// The index has a header, each sequence's length, each sequence's offset, and the documents.
// Sequences lie end to end, so the last one tells the size, and start-up reads no more.
TokenLayout megatron_layout(const InputFile& file, const InputFile& index) {
  constexpr std::string_view magic_and_version("MMIDIDX\0\0\1\0\0\0\0\0\0\0", 17);
  constexpr Index header_size = 34;
  if (index.size() < header_size || index.read(0, 17) != magic_and_version) {
    refuse("{}: is not a Megatron-LM index of version 1. Remove it if {} is plain uint16.",
           index.path().string(), file.path().filename().string());
  }
  const int width = megatron_width(index, index.read_value<std::uint8_t>(17));
  const auto sequences = index.read_value<Index>(18);
  const auto documents = index.read_value<Index>(26);
  const Range possible = {0, index.size()};
  if (!possible.contains(sequences) || !possible.contains(documents) ||
      header_size + 12 * sequences + 8 * documents > index.size()) {
    refuse("{}: is cut short or damaged: {} bytes cannot list {} sequences. Copy it again.",
           index.path().string(), index.size(), sequences);
  }
  Index last_length = 0;
  Index last_offset = 0;
  if (sequences > 0) {
    last_length = index.read_value<std::int32_t>(header_size + 4 * sequences - 4);
    last_offset = index.read_value<Index>(header_size + 12 * sequences - 8);
  }
  if (last_offset != file.size() - last_length * width || file.size() % width != 0) {
    refuse(
        "{}: is cut short, or does not belong to {}: it has {} bytes, but the last sequence is {} "
        "tokens at byte {}. Copy both again.",
        file.path().string(), index.path().filename().string(), file.size(), last_length,
        last_offset);
  }
  return {.count = file.size() / width, .width = width};
}

// A few runs of values, spread evenly over the file.
template <class Wide>
std::vector<Wide> spread_values(const InputFile& file) {
  constexpr Index windows = 16;
  const Index count = file.size() / Index{sizeof(Wide)};
  const Index window_size = std::min<Index>(1024, divide_up(count, windows));
  std::vector<Wide> values(windows * window_size);
  for (Index window = 0; window < windows; ++window) {
    const Index begin = (count - window_size) * window / (windows - 1);
    file.read(begin * sizeof(Wide),
              std::as_writable_bytes(std::span(values).subspan(window * window_size, window_size)));
  }
  return values;
}

// Ids are far below the largest wide integer, so their upper halves are zero or nearly so. Pairs
// of uint16 ids look like that only if every second id is tiny, and the others are not.
template <class Wide>
bool holds_ids_as(const InputFile& file) {
  constexpr Index fewest_ids = 4;
  constexpr Wide tiny = max_token_ids >> 16;
  if (file.size() < fewest_ids * Index{sizeof(Wide)}) return false;
  const std::vector<Wide> values = spread_values<Wide>(file);
  const Wide largest = std::ranges::max(values);
  const Wide least_telling = largest <= 0xffff ? 1 : tiny;
  const auto is_telling = [&](Wide value) { return (value & 0xffff) >= least_telling; };
  return largest < max_token_ids &&
         2 * std::ranges::count_if(values, is_telling) > std::ssize(values);
}

TokenLayout headerless_layout(const InputFile& file, const Reporter& reporter) {
  const std::string name = file.path().string();
  const int width = holds_ids_as<std::uint64_t>(file)   ? 8
                    : holds_ids_as<std::uint32_t>(file) ? 4
                                                        : 2;
  if (file.size() % width != 0) {
    refuse(
        "{}: is cut short, or is no token file: {} bytes are not a whole number of uint{} ids. "
        "Text needs a name that does not end in .bin.",
        name, file.size(), 8 * width);
  }
  if (width > 2) {
    reporter.note("{} has no header. Its values show it to be uint{}, and it is read so.", name,
                  8 * width);
  }
  return {.count = file.size() / width, .width = width};
}

fs::path numbered(const fs::path& path, Index number) {
  return fs::path(path).replace_filename(
      fmt::format("{}_{:06}{}", path.stem().string(), number, path.extension().string()));
}

}  // namespace

TokenFile open_bin_file(const fs::path& path, const Reporter& reporter) {
  const InputFile file(path);
  const FileStamp stamp = file.stamp();
  if (lower_case(path.extension().string()) != ".bin") {
    refuse("{}: is compressed, but a token file is read in place. Unpack it.", path.string());
  }
  const fs::path index = fs::path(path).replace_extension(".idx");
  if (is_there(index)) return {path, stamp, megatron_layout(file, InputFile(index))};
  const std::optional<LlmcFormat> format = llmc_format(file);
  return {path, stamp, format ? llmc_layout(file, *format) : headerless_layout(file, reporter)};
}

std::vector<fs::path> find_numbered_files(const fs::path& path) {
  const auto has = [&](Index number) { return is_there(numbered(path, number)); };
  // llm.c's own training files start at 1.
  const Index first = has(0) ? 0 : 1;
  if (!has(first)) return {};
  const InputFile file(numbered(path, first));
  const Index expected = llmc_format(file) ? file.read_value<LlmcHeader>(0).numbered_files : 0;
  std::vector<fs::path> paths;
  for (Index n = expected > 0 ? 0 : first; expected > 0 ? n < expected : has(n); ++n) {
    if (!has(n)) {
      refuse("{}: is missing, and is one of the {} files of {}. Copy or tokenize it again.",
             numbered(path, n).string(), expected, path.filename().string());
    }
    paths.push_back(numbered(path, n));
  }
  return paths;
}

BinWriter::BinWriter(fs::path path, Index vocabulary, Index max_file_tokens)
    : path_(std::move(path)), width_(id_width(vocabulary)), max_file_tokens_(max_file_tokens) {
  start_file(path_);
}

void BinWriter::start_file(const fs::path& path) {
  files_.emplace_back(path).append(std::string(sizeof(LlmcHeader), '\0'));
}

void BinWriter::append(std::span<const TokenId> ids) {
  while (!ids.empty()) {
    if (count_ == std::ssize(files_) * max_file_tokens_) {
      start_file(numbered(path_, std::ssize(files_)));
    }
    const Index count = std::min(std::ssize(ids), std::ssize(files_) * max_file_tokens_ - count_);
    files_.back().append(pack_ids(ids.first(count), width_));
    ids = ids.subspan(count);
    count_ += count;
  }
}

std::vector<fs::path> BinWriter::commit() {
  const LlmcFormat format = width_ == llmc_uint16.width ? llmc_uint16 : llmc_uint32;
  const auto file_count = static_cast<std::int32_t>(files_.size());
  std::vector<fs::path> paths(file_count);
  // The first file comes last, because readers look for it.
  for (Index n = file_count - 1; n >= 0; --n) {
    const LlmcHeader header{
        .magic = format.magic,
        .version = format.version,
        .count = static_cast<std::int32_t>((files_[n].size() - sizeof header) / width_),
        .numbered_files = file_count > 1 ? file_count : 0};
    files_[n].write(0, std::as_bytes(std::span(&header, 1)));
    files_[n].commit();
    paths[n] = file_count > 1 ? numbered(path_, n) : path_;
  }
  if (file_count > 1) fs::rename(path_, paths[0]);
  return paths;
}

}  // namespace plait
