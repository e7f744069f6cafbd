#include "data/weights/checkpoint_upgrade.h"

#include <algorithm>
#include <map>

#include "data/json_fields.h"
#include "data/tokenizer/load.h"
#include "data/weights/safetensors.h"
#include "data/words.h"

namespace plait {
namespace {

namespace fs = std::filesystem;

// Format 1 lists each rank's pieces in the index, and leaves their offsets to the files' headers.
class ListedPieces {
 public:
  explicit ListedPieces(fs::path folder) : folder_(std::move(folder)) {}

  Index ranks() const { return offsets_.empty() ? 0 : offsets_.rbegin()->first + 1; }

  void add_blocks(const std::string& name, const JsonField& tensor, const JsonField& piece,
                  StoredBlocks& table) {
    const Region region{piece["rows"].range(), piece["columns"].range()};
    if (region.empty() || region.rows.end > tensor["rows"].count(max_tensor_side) ||
        region.columns.end > tensor["columns"].count(max_tensor_side)) {
      piece.refuse_as_not("a rectangle inside its tensor");
    }
    const Index rank = rank_of(piece["file"]);
    Index offset = offset_of(piece_name(name, region), rank);
    const std::vector<std::uint64_t> checksums =
        read_checksums(piece["xxh3"], divide_up(region.rows.size(), block_rows(region)));
    auto checksum = checksums.begin();
    for (const Region& block : blocks_of_piece(region)) {
      table.push_back({rank, offset, block, *checksum++});
      offset += block.size() * Index{sizeof(float)};
    }
  }

 private:
  static Index rank_of(const JsonField& file) {
    const std::string stem = fs::path(file.text()).stem();
    const Index rank = parse_integer(stem.substr(stem.find('-') + 1)).value_or(-1);
    if (rank < 0 || rank_file_name(rank) != file.text()) file.refuse_as_not("a rank's file");
    return rank;
  }

  // Each header is parsed once, and its file closed again.
  Index offset_of(const std::string& piece, Index rank) {
    const fs::path path = folder_ / rank_file_name(rank);
    std::map<std::string, Index>& offsets = offsets_[rank];
    if (offsets.empty()) {
      for (const auto& [name, stored] : open_safetensors(path)) offsets[name] = stored.offset;
    }
    if (!offsets.contains(piece)) refuse("{}: is damaged: it lacks {:.200}.", path.string(), piece);
    return offsets.at(piece);
  }

  fs::path folder_;
  std::map<Index, std::map<std::string, Index>> offsets_;  // By rank and piece.
};

// Format 1 does not list its side files. What is left of a tokenizer tells which it must have.
std::vector<std::string> implied_side_files(const fs::path& folder) {
  const auto has = [&](std::string_view name) { return exists(folder / name); };
  if (has_tokenizer(folder) || std::ranges::none_of(tokenizer_file_names, has)) return {};
  if (has("vocab.json") || has("merges.txt")) return {"vocab.json", "merges.txt"};
  return {"tokenizer.json"};
}

StoredBlocks to_format_2(Json& index, const JsonField& root, const fs::path& folder) {
  ListedPieces pieces(folder);
  StoredBlocks table;
  for (const auto& [name, tensor] : root["tensors"].members()) {
    const std::size_t first = table.size();
    for (const JsonField& piece : tensor["pieces"].items()) {
      pieces.add_blocks(name, tensor, piece, table);
    }
    index["tensors"][name]["blocks"] = table.size() - first;
    index["tensors"][name]["xxh3"] =
        hex_text(checksum(std::as_bytes(std::span(table).subspan(first))));
  }
  index["ranks"] = pieces.ranks();
  index["side_files"] = implied_side_files(folder);
  return table;
}

// From a sentence such as "data.seq_len 128, shuffled with train.seed 0, data.packing records".
Json order_in(std::string_view sentence) {
  const auto number_after = [&](std::string_view words) {
    const std::size_t place = sentence.find(words);
    if (place == std::string_view::npos) return Json();
    const std::string_view rest = sentence.substr(place + words.size());
    return Json(parse_integer(rest.substr(0, rest.find(','))).value_or(0));
  };
  const Json seq_len = number_after("data.seq_len ");
  return {{"seq_len", seq_len.is_null() ? Json(0) : seq_len},
          {"shuffle_seed", number_after("shuffled with train.seed ")},
          {"masking_seed", number_after("masked with train.seed ")},
          {"packs_records", sentence.ends_with("data.packing records")}};
}

// Format 2 lists its sources only if they have weights, and gives their order in words.
void to_format_3(Json& index, const JsonField& root, const fs::path& folder) {
  if (!root["sources"]) {
    index["sources"] = Json::array({Json{{"name", ""},
                                         {"fingerprint", root["data_fingerprint"].text()},
                                         {"order", root["data_order"].text()},
                                         {"weight", 1},
                                         {"start", 0},
                                         {"salt", 0}}});
  }
  std::size_t number = 0;
  for (const JsonField& source : root["sources"].items()) {
    index["sources"][number++]["order"] = order_in(source["order"].text());
  }
  // The first release did not record what ended its texts, but always used the tokenizer's token.
  if (!root["model"]["trained_eos_token_id"] && has_tokenizer(folder)) {
    if (const auto end = load_tokenizer(absolute(folder).string())->traits().end_of_text) {
      index["model"]["trained_eos_token_id"] = Json::array({*end});
    }
  }
}

}  // namespace

StoredBlocks upgrade(Json& index, const fs::path& folder) {
  const JsonField root(index, (folder / checkpoint_index_name).string());
  const Index version = root["version"].count();
  if (version > checkpoint_version) {
    throw NewerCheckpoint(fmt::format(
        "{}: has format version {}, and this Plait reads up to version {}. Use a newer Plait.",
        (folder / checkpoint_index_name).string(), version, checkpoint_version));
  }
  StoredBlocks table = version < 2 ? to_format_2(index, root, folder) : StoredBlocks();
  if (version < 3) to_format_3(index, root, folder);
  return table;
}

}  // namespace plait
