#include "data/weights/checkpoint_index.h"

#include <bit>
#include <charconv>
#include <cstring>
#include <limits>

#include <xxhash.h>

#include "core/file.h"
#include "data/json.h"
#include "data/json_fields.h"
#include "data/weights/checkpoint_upgrade.h"
#include "data/weights/stored_tensor.h"

namespace plait {
namespace {

namespace fs = std::filesystem;

static_assert(std::endian::native == std::endian::little && sizeof(StoredBlock) == 56);

constexpr std::string_view format_name = "plait-checkpoint";
constexpr std::size_t hex_digits = 16;
constexpr Index max_ranks = 1 << 20;
constexpr Index row_bytes = sizeof(StoredBlock);
constexpr Index max_blocks = Index{1} << 32;

std::uint64_t read_checksum(const JsonField& field) { return read_checksums(field, 1)[0]; }

// Whether the blocks cover each element exactly once. Give each rectangle +1 at two opposite
// corners and -1 at the others: the 2-D prefix sum of that is 1 inside it. So the blocks tile the
// tensor if and only if their corners add up to its own.
bool tiles(const IndexedTensor& tensor, const StoredBlocks& blocks) {
  std::vector<std::pair<Index, Index>> positive;
  std::vector<std::pair<Index, Index>> negative;
  const auto add = [](const Region& region, auto& diagonal, auto& antidiagonal) {
    diagonal.emplace_back(region.rows.begin, region.columns.begin);
    diagonal.emplace_back(region.rows.end, region.columns.end);
    antidiagonal.emplace_back(region.rows.begin, region.columns.end);
    antidiagonal.emplace_back(region.rows.end, region.columns.begin);
  };
  add({{0, tensor.rows}, {0, tensor.columns}}, negative, positive);
  for (const StoredBlock& block : blocks) {
    if (block.region.empty()) return false;
    add(block.region, positive, negative);
  }
  std::ranges::sort(positive);
  std::ranges::sort(negative);
  return positive == negative;
}

// In every version, the index is an object whose last member is the checksum of all the bytes
// before that member.
constexpr std::string_view seal_start = ",\"xxh3\":\"";

std::string seal_of(std::string_view body) {
  return fmt::format("{}{}\"}}\n", seal_start, hex_text(checksum(std::as_bytes(std::span(body)))));
}

// The table holds the tensors' blocks in the order of their names.
void read_tensors(const JsonField& root, CheckpointIndex& index) {
  for (const auto& [name, entry] : root["tensors"].members()) {
    const Index count = entry["blocks"].count(max_blocks);
    if (count == 0) entry["blocks"].refuse_as_not("1 or more");
    index.tensors[name] = {
        entry["rows"].count(max_tensor_side), entry["columns"].count(max_tensor_side),
        Range{0, count}.shifted(index.block_count), read_checksum(entry["xxh3"])};
    index.block_count += count;
  }
  for (const JsonField& name : root["side_files"].items()) {
    for (const fs::path& part : fs::path(name.text())) {
      file_inside(index.folder, part.string(), index.folder / checkpoint_index_name);
    }
    index.info.side_files.push_back(name.text());
  }
  index.ranks = root["ranks"].count(max_ranks);
  if (!index.table_in_memory.empty()) return;
  const InputFile& file = index.table_file.emplace(index.folder / block_table_name);
  if (file.size() != index.block_count * row_bytes) {
    refuse("{}: is cut short or damaged: it has {} bytes, and should have {}.",
           file.path().string(), file.size(), index.block_count * row_bytes);
  }
}

Json json_of(const SampleOrder& order) {
  const auto seed = [](std::optional<Index> value) { return value ? Json(*value) : Json(); };
  return {{"seq_len", order.seq_len},
          {"shuffle_seed", seed(order.shuffle_seed)},
          {"masking_seed", seed(order.masking_seed)},
          {"packs_records", order.packs_records},
          {"splits_texts", order.splits_texts}};
}

SampleOrder read_order(const JsonField& order) {
  const auto seed = [](const JsonField& field) {
    return field ? std::optional(field.count(std::numeric_limits<Index>::max())) : std::nullopt;
  };
  return {order["seq_len"].count(), seed(order["shuffle_seed"]), seed(order["masking_seed"]),
          order["packs_records"].flag(), order["splits_texts"] && order["splits_texts"].flag()};
}

std::vector<SavedSource> read_sources(const JsonField& list, Index samples) {
  constexpr double max_weight = 1e30;
  std::vector<SavedSource> sources;
  double total_weight = 0;
  for (const JsonField& entry : list.items()) {
    const SavedSource& source =
        sources.emplace_back(SavedSource{.name = entry["name"].text(),
                                         .fingerprint = read_checksum(entry["fingerprint"]),
                                         .order = read_order(entry["order"]),
                                         .weight = entry["weight"].number(),
                                         .start = entry["start"].count(samples),
                                         .salt = entry["salt"].count()});
    if (source.weight < 0 || source.weight > max_weight) entry["weight"].refuse_as_not("a weight");
    samples -= source.start;
    total_weight += source.weight;
  }
  if (total_weight == 0) list.refuse_as_not("a list with a weight above 0");
  return sources;
}

// In a manifest, the tensor's name and the blocks follow this.
struct ManifestEntry {
  Index rows = 0;
  Index columns = 0;
  std::size_t name_bytes = 0;
  std::size_t blocks = 0;
};

using TensorsWithBlocks = std::map<std::string, std::pair<IndexedTensor, StoredBlocks>>;

void merge_manifest(std::string_view manifest, TensorsWithBlocks& tensors) {
  const auto take = [&](auto&& into) {
    const std::span<std::byte> bytes = std::as_writable_bytes(std::span(into));
    std::memcpy(bytes.data(), manifest.data(), bytes.size());
    manifest.remove_prefix(bytes.size());
  };
  std::string name;
  while (!manifest.empty()) {
    ManifestEntry entry;
    take(std::span(&entry, 1));
    name.resize(entry.name_bytes);
    take(name);
    auto& [tensor, blocks] = tensors[name];
    tensor = {entry.rows, entry.columns};
    blocks.resize(blocks.size() + entry.blocks);
    take(std::span(blocks).last(entry.blocks));
  }
}

}  // namespace

StoredBlocks CheckpointIndex::blocks_of(const std::string& name) const {
  const IndexedTensor& tensor = tensors.at(name);
  StoredBlocks blocks(tensor.blocks.size());
  const std::span<std::byte> bytes = std::as_writable_bytes(std::span(blocks));
  if (table_file) {
    table_file->read(tensor.blocks.begin * row_bytes, bytes);
  } else {
    std::copy_n(&table_in_memory[tensor.blocks.begin], blocks.size(), blocks.begin());
  }
  const auto is_in_a_file = [&](const StoredBlock& block) {
    return block.rank >= 0 && block.rank < ranks && block.offset >= 0;
  };
  if (checksum(bytes) != tensor.checksum || !std::ranges::all_of(blocks, is_in_a_file)) {
    refuse("{}: is damaged where it lists {:.200}.", (folder / block_table_name).string(), name);
  }
  if (!tiles(tensor, blocks)) {
    refuse("{}: is damaged: the pieces of {:.200} leave a gap or overlap.", folder.string(), name);
  }
  return blocks;
}

std::set<std::string> CheckpointIndex::files() const {
  std::set<std::string> names(info.side_files.begin(), info.side_files.end());
  names.emplace(checkpoint_index_name);
  names.emplace(block_table_name);
  for (Index rank = 0; rank < ranks; ++rank) names.insert(rank_file_name(rank));
  return names;
}

CheckpointIndex read_checkpoint_index(const fs::path& folder) {
  const fs::path path = folder / checkpoint_index_name;
  const std::string text = read_text(path, max_json_bytes);
  Json json = parse_json(text, path.string());
  const JsonField root(json, path.string());
  if (root["format"].text() != format_name) root["format"].refuse_as_not(format_name);
  // This comes first, so that damage to the version is not taken for a later format.
  if (!text.ends_with(seal_of(std::string_view(text).substr(0, text.rfind(seal_start))))) {
    refuse("{}: is damaged or has been edited: its checksum is wrong.", path.string());
  }
  // Not one initializer: if that throws, GCC 12 destroys the members' defaults twice.
  CheckpointIndex index;
  index.folder = folder;
  index.table_in_memory = upgrade(json, folder);
  index.info.model = root["model"].json().dump();
  index.info.step = root["step"].count();
  index.info.adam_count = root["adam_count"].count();
  index.info.samples = root["samples"].count();
  index.info.sources = read_sources(root["sources"], index.info.samples);
  if (const JsonField validation = root["validation"]) {
    index.info.validation_loss = validation["loss"].number();
    index.info.validation_fingerprint = read_checksum(validation["fingerprint"]);
  }
  if (const JsonField origin = root["origin"]) {
    index.info.origin = {origin["pretrained"].text(), read_checksum(origin["pretrained_hash"]),
                         read_checksum(origin["adapter_hash"])};
    if (const JsonField layers = origin["keep_layers"]) {
      for (const JsonField& layer : layers.items())
        index.info.origin->keep_layers.push_back(static_cast<int>(layer.count(1 << 30)));
    }
  }
  read_tensors(root, index);
  return index;
}

std::string manifest_entry(const Parameter& parameter, StateKind kind,
                           std::span<const StoredBlock> blocks) {
  const std::string name = state_name(parameter.name, kind);
  const ManifestEntry entry{parameter.rows, parameter.columns, name.size(), blocks.size()};
  std::string bytes(reinterpret_cast<const char*>(&entry), sizeof(entry));
  bytes.append(name).append(reinterpret_cast<const char*>(blocks.data()), blocks.size_bytes());
  return bytes;
}

void write_checkpoint_index(const fs::path& folder, const CheckpointInfo& info,
                            const std::vector<std::string>& manifests) {
  TensorsWithBlocks tensors;
  for (const std::string& manifest : manifests) merge_manifest(manifest, tensors);

  Json index = {{"format", format_name},
                {"version", checkpoint_version},
                {"model", Json::parse(info.model)},
                {"step", info.step},
                {"adam_count", info.adam_count},
                {"samples", info.samples},
                {"side_files", info.side_files},
                {"ranks", manifests.size()},
                {"tensors", Json::object()}};
  if (info.validation_loss) {
    index["validation"] = {{"loss", *info.validation_loss},
                           {"fingerprint", hex_text(info.validation_fingerprint)}};
  }
  if (info.origin) {
    index["origin"] = {{"pretrained", info.origin->pretrained},
                       {"pretrained_hash", hex_text(info.origin->pretrained_hash)},
                       {"adapter_hash", hex_text(info.origin->adapter_hash)}};
    if (!info.origin->keep_layers.empty())
      index["origin"]["keep_layers"] = info.origin->keep_layers;
  }
  for (const SavedSource& source : info.sources) {
    index["sources"].push_back({{"name", source.name},
                                {"fingerprint", hex_text(source.fingerprint)},
                                {"order", json_of(source.order)},
                                {"weight", source.weight},
                                {"start", source.start},
                                {"salt", source.salt}});
  }
  OutputFile table(folder / block_table_name);
  for (const auto& [name, entry] : tensors) {
    const auto& [tensor, blocks] = entry;
    if (!tiles(tensor, blocks)) {
      fail("{}: the ranks' pieces of {} do not tile it.", folder.string(), name);
    }
    const std::span<const std::byte> rows = std::as_bytes(std::span(blocks));
    table.append(rows);
    index["tensors"][name] = {{"rows", tensor.rows},
                              {"columns", tensor.columns},
                              {"blocks", blocks.size()},
                              {"xxh3", hex_text(checksum(rows))}};
  }
  table.commit();

  std::string text = json_text(index);
  text.pop_back();
  text += seal_of(text);
  // An index past the reader's limits must be found now, while older checkpoints still exist.
  parse_json(text, (folder / checkpoint_index_name).string());
  write_file(folder / checkpoint_index_name, text);
}

std::string rank_file_name(Index rank) { return fmt::format("rank-{:05}.safetensors", rank); }

std::string state_name(std::string_view parameter, StateKind kind) {
  if (kind == StateKind::weight) return std::string(parameter);
  return fmt::format("{}:{}", parameter, kind.name);
}

// A module's name may hold a ':', but the last part of a parameter's name does not.
bool is_weight_name(std::string_view name) {
  return name.find(':', name.rfind('.') + 1) == std::string_view::npos;
}

std::string piece_name(std::string_view tensor, const Region& region) {
  return fmt::format("{}[{}:{},{}:{}]", tensor, region.rows.begin, region.rows.end,
                     region.columns.begin, region.columns.end);
}

Index block_rows(const Region& piece) {
  return std::max<Index>(1, (Index{1} << 18) / piece.columns.size());
}

std::vector<Region> blocks_of_piece(const Region& piece) {
  std::vector<Region> blocks;
  const Index height = block_rows(piece);
  for (Index row = piece.rows.begin; row < piece.rows.end; row += height) {
    blocks.push_back({intersect(piece.rows, {row, row + height}), piece.columns});
  }
  return blocks;
}

std::uint64_t checksum(std::span<const std::byte> bytes) {
  return XXH3_64bits(bytes.data(), bytes.size());
}

std::string hex_text(std::uint64_t checksum) { return fmt::format("{:016x}", checksum); }

std::vector<std::uint64_t> read_checksums(const JsonField& field, Index count) {
  const std::string& text = field.text();
  if (text.size() != count * hex_digits ||
      text.find_first_not_of("0123456789abcdef") != std::string::npos) {
    field.refuse_as_not(fmt::format("{} hexadecimal digits", count * hex_digits));
  }
  std::vector<std::uint64_t> numbers(count);
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    std::from_chars(&text[i * hex_digits], &text[(i + 1) * hex_digits], numbers[i], 16);
  }
  return numbers;
}

}  // namespace plait
