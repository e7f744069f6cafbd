#include "data/dataset/token_file.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

namespace plait {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::size_t max_open_files = 64;

std::string describe_change(const std::filesystem::path& path) {
  return fmt::format("{} has {} since the run opened it.", path.string(),
                     stamp_of(path) ? "changed" : "been moved or removed");
}

}  // namespace

std::shared_ptr<const OpenFiles::Entry> OpenFiles::get(
    const std::filesystem::path& path, const std::function<void(const Entry&)>& check) {
  const std::scoped_lock lock(mutex_);
  for (const std::shared_ptr<const Entry>& entry : entries_) {
    if (entry->file.path().native() == path.native()) return entry;
  }
  if (!stamp_of(path)) throw CorpusChanged(describe_change(path));
  const auto entry = std::make_shared<const Entry>(InputFile(path));
  check(*entry);
  if (entries_.size() == max_open_files) entries_.pop_back();
  return entries_.emplace_front(entry);
}

TokenFile::TokenFile(const std::filesystem::path& source, FileStamp stamp, TokenLayout layout,
                     std::optional<Copy> copy)
    : name_(source.string()), stamp_(stamp), copy_(std::move(copy)), layout_(layout) {}

TokenFile::TokenFile(std::string name, std::vector<TokenId> ids, bool has_prompts)
    : name_(std::move(name)),
      in_memory_(std::move(ids)),
      layout_{
          .count = std::ssize(in_memory_), .width = sizeof(TokenId), .has_prompts = has_prompts} {}

void TokenFile::read(Index offset, std::span<TokenId> ids, std::span<float> weights,
                     Index vocabulary, OpenFiles& open_files) const {
  switch (layout_.width) {
    case 1: return read_as<std::uint8_t>(offset, ids, weights, vocabulary, open_files);
    case 2: return read_as<std::uint16_t>(offset, ids, weights, vocabulary, open_files);
    case 4: return read_as<std::uint32_t>(offset, ids, weights, vocabulary, open_files);
    default: return read_as<std::uint64_t>(offset, ids, weights, vocabulary, open_files);
  }
}

template <class Stored>
void TokenFile::read_as(Index offset, std::span<TokenId> ids, std::span<float> weights,
                        Index vocabulary, OpenFiles& open_files) const {
  constexpr Index block_size = 8192;
  std::array<Stored, block_size> buffer;
  const std::uint64_t flag = layout_.has_prompts ? no_loss_bit : 0;
  for (Index done = 0; done < std::ssize(ids); done += block_size) {
    const std::span block(buffer.data(), std::min(block_size, std::ssize(ids) - done));
    if (stamp_) {
      read_bytes(layout_.offset + (offset + done) * layout_.width, std::as_writable_bytes(block),
                 open_files);
    } else {
      std::copy_n(in_memory_.begin() + offset + done, block.size(), block.begin());
    }
    for (Index i = 0; i < std::ssize(block); ++i) {
      const std::uint64_t id = block[i] & ~flag;
      if (id >= static_cast<std::uint64_t>(vocabulary)) {
        refuse(
            "{}: token {} has the id {}, but the model's vocabulary has only {} ids. Use the "
            "tokenizer that belongs to the data and the model, or a larger model.vocab.",
            name_, offset + done + i, id, vocabulary);
      }
      ids[done + i] = static_cast<TokenId>(id);
      if (!weights.empty()) weights[done + i] = (block[i] & flag) == 0 ? 1.0F : 0.0F;
    }
  }
}

void TokenFile::read_bytes(Index offset, std::span<std::byte> bytes, OpenFiles& open_files) const {
  const std::filesystem::path path = copy_ ? copy_->path : std::filesystem::path(name_);
  const auto open = open_files.get(path, [&](const OpenFiles::Entry& entry) {
    const bool is_same =
        copy_ ? entry.file.size() >= layout_.offset + layout_.count * layout_.width &&
                    entry.file.read(0, std::ssize(copy_->header)) == copy_->header
              : entry.stamp == stamp_;
    if (!is_same) throw CorpusChanged(describe_change(path));
  });
  // A write changes the stamp before it changes a byte, so a look afterwards vouches for them all.
  const auto require_unchanged = [&] {
    if (open->file.stamp() != open->stamp) throw CorpusChanged(describe_change(path));
  };
  try {
    open->file.read(offset, bytes);
  } catch (const InputError&) {
    require_unchanged();
    throw;
  }
  require_unchanged();
}

std::vector<std::int32_t> TokenFile::record_lengths(OpenFiles& open_files) const {
  std::vector<std::int32_t> lengths(layout_.records);
  read_bytes(layout_.offset + layout_.count * layout_.width,
             std::as_writable_bytes(std::span(lengths)), open_files);
  if (std::ranges::min(lengths) < 0 ||
      std::reduce(lengths.begin(), lengths.end(), Index{0}) != layout_.count) {
    fail("{}: is damaged. Remove it, and start again.", copy_.value().path.string());
  }
  return lengths;
}

// A file that has only moved is no change, as long as its tokens can still be read.
std::optional<std::string> TokenFile::find_change() const {
  if (!stamp_ || stamp_of(name_).value_or(*stamp_) == stamp_) return std::nullopt;
  return describe_change(name_);
}

std::string pack_ids(std::span<const TokenId> ids, int width) {
  if (width == sizeof(TokenId))
    return {reinterpret_cast<const char*>(ids.data()), ids.size_bytes()};
  const std::vector<std::uint16_t> uint16s(ids.begin(), ids.end());
  return {reinterpret_cast<const char*>(uint16s.data()), uint16s.size() * width};
}

}  // namespace plait
