#include "data/dataset/token_cache.h"

#include <algorithm>

#include "core/environment.h"
#include "core/error.h"
#include "core/file.h"
#include "data/chat/chat_template.h"
#include "data/dataset/encode_file.h"
#include "data/hasher.h"
#include "data/make_once.h"

namespace plait {
namespace {

namespace fs = std::filesystem;

// Raise it with any change to this format, or to the ids that a file gets.
constexpr std::uint64_t cache_version = 3;
constexpr std::string_view folder_prefix = "tokens-v";

// The ids follow, then the records' lengths, and then a checksum for each block of those bytes.
struct CacheHeader {
  std::uint64_t key = 0;
  Index count = 0;
  std::uint64_t digest = 0;
  Index records = 0;
  std::int32_t width = 0;
  std::int16_t has_prompts = 0;
  std::int16_t has_conversations = 0;
};

constexpr Index checked_block_bytes = Index{64} << 10;
constexpr Index max_checked_blocks = 128;

std::uint64_t checksum(std::string_view block) { return XXH3_64bits(block.data(), block.size()); }

// A small file is known by its content, wherever it is. Reading a large one on every rank would
// slow each start, so that is known by its place, its time of change and its first bytes.
std::uint64_t cache_key(const InputFile& file, DataFormat format, const CorpusOptions& options) {
  constexpr Index block_size = Index{1} << 20;
  constexpr Index small_size = 16 * block_size;
  Hasher hash;
  hash.add_number(cache_version);
  hash.add_number(options.tokenizer->traits().fingerprint);
  hash.add_number(static_cast<std::uint64_t>(format));
  if (holds_records(format)) {
    hash.add_array(options.records.field);
    for (const auto& [part, name] : options.records.columns) {
      hash.add_array(part);
      hash.add_array(name);
    }
    hash.add_number(options.records.end_of_text.value_or(-1));
    if (options.records.has_preferences) hash.add_number(options.records.shares_prompts ? 3 : 2);
    if (const auto& chat = options.records.chat_template) hash.add_number(chat->fingerprint());
  }
  hash.add_number(file.size());
  const Index hashed = file.size() <= small_size ? file.size() : block_size;
  for (Index offset = 0; offset < hashed; offset += block_size) {
    hash.add_array(file.read(offset, std::min(block_size, hashed - offset)));
  }
  if (hashed < file.size()) {
    hash.add_array(fs::canonical(file.path()).string());
    hash.add_number(file.stamp().modified_ns);
  }
  return hash.value();
}

// Checks every block of a short entry, and blocks from end to end of a long one.
bool is_intact(const InputFile& file, const CacheHeader& header) {
  if ((header.width != 2 && header.width != 4) || header.count < 0 || header.count > file.size() ||
      header.records < 0 || header.records > file.size()) {
    return false;
  }
  const Range ids =
      Range{0, header.count * header.width + header.records * Index{sizeof(std::int32_t)}}.shifted(
          sizeof header);
  const Index blocks = divide_up(ids.size(), checked_block_bytes);
  if (file.size() != ids.end + blocks * Index{sizeof(std::uint64_t)}) return false;
  const Index checked = std::min(blocks, max_checked_blocks);
  for (Index i = 0; i < checked; ++i) {
    const Index block = i * (blocks - 1) / std::max<Index>(checked - 1, 1);
    const Index begin = ids.begin + block * checked_block_bytes;
    const auto expected = file.read_value<std::uint64_t>(ids.end + block * sizeof(std::uint64_t));
    if (checksum(file.read(begin, std::min(checked_block_bytes, ids.end - begin))) != expected) {
      return false;
    }
  }
  return true;
}

// Tokens give their text away. Some file systems have no permissions to set.
void make_private(const fs::path& path) {
  std::error_code ignored;
  fs::permissions(path, fs::perms::group_all | fs::perms::others_all, fs::perm_options::remove,
                  ignored);
}

// One file's tokens in the cache.
class CacheEntry {
 public:
  CacheEntry(const fs::path& source, DataFormat format, const CorpusOptions& options)
      : source_(source),
        stamp_(source_.stamp()),
        format_(format),
        options_(options),
        key_(cache_key(source_, format, options)) {
    const fs::path root =
        options.cache_folder.empty() ? default_cache_folder() : options.cache_folder;
    path_ = root / fmt::format("{}{}/{:016x}.tokens", folder_prefix, cache_version, key_);
  }

  const fs::path& path() const { return path_; }

  // Empty if it is missing or damaged.
  std::optional<TokenFile> open() const {
    if (!is_there(path_)) return std::nullopt;
    const InputFile file(path_);
    if (file.size() < Index{sizeof(CacheHeader)}) return std::nullopt;
    const auto header = file.read_value<CacheHeader>(0);
    if (header.key != key_ || !is_intact(file, header)) return std::nullopt;
    return TokenFile(source_.path(), stamp_,
                     {.offset = sizeof header,
                      .count = header.count,
                      .width = header.width,
                      .has_prompts = header.has_prompts != 0,
                      .digest = header.digest,
                      .has_conversations = header.has_conversations != 0,
                      .records = header.records,
                      .has_preferences = options_.records.has_preferences},
                     TokenFile::Copy{path_, file.read(0, sizeof header)});
  }

  void write(const Progress& progress) const {
    const Tokenizer& tokenizer = *options_.tokenizer;
    CacheHeader header{
        .key = key_,
        .width = holds_records(format_) ? 4 : id_width(tokenizer.traits().vocabulary_size)};
    const std::span header_bytes = std::as_bytes(std::span(&header, 1));
    OutputFile file(path_);
    make_private(file.draft());
    file.append(header_bytes);
    Hasher digest;
    std::vector<std::uint64_t> checksums;
    std::string unwritten;
    const auto write_blocks = [&](std::size_t least_bytes) {
      std::string_view rest = unwritten;
      while (rest.size() >= least_bytes) {
        const std::string_view block = rest.substr(0, checked_block_bytes);
        checksums.push_back(checksum(block));
        rest.remove_prefix(block.size());
      }
      const std::size_t done = unwritten.size() - rest.size();
      file.append(std::string_view(unwritten).substr(0, done));
      unwritten.erase(0, done);
    };
    const EncodedRecords records =
        encode_file(source_.path(), tokenizer, {.progress = progress, .records = options_.records},
                    [&](std::span<const TokenId> ids) {
                      unwritten += pack_ids(ids, header.width);
                      write_blocks(checked_block_bytes);
                      header.count += std::ssize(ids);
                      for (const TokenId id : ids) {
                        digest.add_number(id);
                        if ((id & no_loss_bit) != 0) header.has_prompts = 1;
                      }
                    });
    header.records = std::ssize(records.lengths);
    header.has_conversations = records.has_conversations ? 1 : 0;
    unwritten += pack_ids(records.lengths, sizeof(std::int32_t));
    write_blocks(1);
    // The key is that of the earlier content.
    if (stamp_of(source_.path()) != stamp_) {
      refuse("{}: changed while it was being read. Try again once it is whole.",
             source_.path().string());
    }
    file.append(std::as_bytes(std::span(checksums)));
    header.digest = digest.value();
    file.write(0, header_bytes);
    file.commit();
  }

 private:
  InputFile source_;
  FileStamp stamp_;
  DataFormat format_;
  const CorpusOptions& options_;
  std::uint64_t key_;
  fs::path path_;
};

}  // namespace

fs::path default_cache_folder() {
  return environment_folder("PLAIT_CACHE").value_or(user_cache_folder() / "plait");
}

std::vector<fs::path> cached_files(const fs::path& root) {
  std::vector<fs::path> files;
  std::error_code absent;
  for (const fs::path& folder : fs::directory_iterator(root, absent)) {
    if (!folder.filename().string().starts_with(folder_prefix)) continue;
    for (const fs::path& file : fs::directory_iterator(folder, absent)) {
      const fs::path ending = file.extension();
      if (ending == ".tokens" || ending == ".lock" || ending == ".draft") files.push_back(file);
    }
  }
  return files;
}

TokenFile open_through_cache(const fs::path& path, DataFormat format,
                             const CorpusOptions& options) {
  const CacheEntry entry(path, format, options);
  const fs::path folder = entry.path().parent_path();
  std::optional<TokenFile> file;
  std::error_code error;
  fs::create_directories(folder, error);
  make_private(folder);
  try {
    if (error) fail("{}: cannot be made: {}.", folder.string(), error.message());
    make_once({.file = entry.path(),
               .lock = fs::path(entry.path()).replace_extension(".lock"),
               .task = tokenizing_task(path),
               .is_done = [&] { return (file = entry.open()).has_value(); },
               .make = [&](const Progress& progress) { entry.write(progress); }},
              options.reporter.progress);
  } catch (const RunError& fault) {
    fail("{} To keep the tokens of {} elsewhere, set PLAIT_CACHE to a folder.", fault.what(),
         path.string());
  }
  if (!file) file = entry.open();
  if (!file) fail("{}: was removed while it was being opened. Try again.", entry.path().string());
  return std::move(*file);
}

}  // namespace plait
