#include "data/weights/checkpoint_format_1.h"

#include "data/json_fields.h"
#include "data/tokenizer/load.h"
#include "data/weights/safetensors.h"

namespace plait {
namespace {

namespace fs = std::filesystem;

class ListedPieces final : public BlockTable {
 public:
  explicit ListedPieces(fs::path folder) : folder_(std::move(folder)) {}

  // Returns the number of the piece's blocks.
  Index add(const std::string& name, const IndexedTensor& tensor, const JsonField& json) {
    const Region region{json["rows"].range(), json["columns"].range()};
    if (region.empty() || region.rows.end > tensor.rows || region.columns.end > tensor.columns) {
      json.refuse_as_not("a rectangle inside its tensor");
    }
    const std::string& file = json["file"].text();
    file_inside(folder_, file, folder_ / checkpoint_index_name);
    const auto [entry, is_new] = numbers_.emplace(file, file_count());
    if (is_new) files_.push_back(file);
    const Index blocks = divide_up(region.rows.size(), block_rows(region));
    pieces_[name].push_back({entry->second, region, read_checksums(json["xxh3"], blocks)});
    return blocks;
  }

  Index file_count() const override { return std::ssize(files_); }
  std::string file_name(Index file) const override { return files_[file]; }

  StoredBlocks read(const std::string& name, const IndexedTensor& /*tensor*/) override {
    StoredBlocks blocks;
    for (const Piece& piece : pieces_.at(name)) {
      Index offset = offset_of(name, piece);
      auto checksum = piece.checksums.begin();
      for (const Region& block : blocks_of_piece(piece.region)) {
        blocks.push_back({piece.file, offset, block, *checksum++});
        offset += block.size() * Index{sizeof(float)};
      }
    }
    return blocks;
  }

 private:
  struct Piece {
    Index file = 0;
    Region region;
    std::vector<std::uint64_t> checksums;  // One for each block.
  };

  // Each header is parsed once, and its file closed again.
  Index offset_of(const std::string& tensor, const Piece& piece) {
    const fs::path path = folder_ / files_[piece.file];
    if (!offsets_.contains(piece.file)) {
      for (const auto& [name, stored] : open_safetensors(path)) {
        offsets_[piece.file][name] = stored.offset;
      }
    }
    const std::string name = piece_name(tensor, piece.region);
    const std::map<std::string, Index>& offsets = offsets_[piece.file];
    if (!offsets.contains(name)) refuse("{}: is damaged: it lacks {:.200}.", path.string(), name);
    return offsets.at(name);
  }

  fs::path folder_;
  std::vector<std::string> files_;
  std::map<std::string, Index> numbers_;  // Of the files.
  std::map<std::string, std::vector<Piece>> pieces_;
  std::map<Index, std::map<std::string, Index>> offsets_;  // By file and piece.
};

// The format does not list its side files. What is left of a tokenizer tells which it must have.
std::vector<std::string> implied_side_files(const fs::path& folder) {
  const auto is_there = [&](std::string_view name) { return exists(folder / name); };
  if (has_tokenizer(folder) || std::ranges::none_of(tokenizer_file_names, is_there)) return {};
  if (is_there("vocab.json") || is_there("merges.txt")) return {"vocab.json", "merges.txt"};
  return {"tokenizer.json"};
}

}  // namespace

void read_format_1_tensors(const JsonField& root, CheckpointIndex& index) {
  auto table = std::make_unique<ListedPieces>(index.folder);
  for (const auto& [name, entry] : root["tensors"].members()) {
    IndexedTensor& tensor = index.tensors[name];
    tensor = {entry["rows"].count(max_tensor_side), entry["columns"].count(max_tensor_side)};
    tensor.blocks.begin = index.block_count;
    for (const JsonField& piece : entry["pieces"].items()) {
      index.block_count += table->add(name, tensor, piece);
    }
    tensor.blocks.end = index.block_count;
    if (tensor.blocks.empty()) entry["pieces"].refuse_as_not("a list of 1 or more");
  }
  index.info.side_files = implied_side_files(index.folder);
  index.table = std::move(table);
}

}  // namespace plait
