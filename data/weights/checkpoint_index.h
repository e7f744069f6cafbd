#pragma once

// A checkpoint's index, as the writer and the reader both see it. checkpoint.json lists the
// tensors, and so grows with the model alone. Where their blocks lie is in a binary table, of which
// a reader fetches only the rows that it needs.

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "core/file.h"
#include "data/weights/checkpoint.h"

namespace plait {

class JsonField;

constexpr std::string_view block_table_name = "blocks.bin";
constexpr Index max_tensor_side = Index{1} << 28;

// A rectangle of a tensor that is read and checked as one. These bytes are a row of the table.
struct StoredBlock {
  Index rank = 0;    // Whose file has it.
  Index offset = 0;  // In bytes, from the start of the file.
  Region region;
  std::uint64_t checksum = 0;
};
using StoredBlocks = std::vector<StoredBlock>;

struct IndexedTensor {
  Index rows = 0;
  Index columns = 0;
  Range blocks;                // Its rows of the table.
  std::uint64_t checksum = 0;  // Of those rows.
};
using IndexedTensors = std::map<std::string, IndexedTensor>;

struct CheckpointIndex {
  std::filesystem::path folder;
  CheckpointInfo info;
  IndexedTensors tensors;
  Index block_count = 0;
  Index ranks = 0;
  // The table stays in its file, unless `upgrade` has made it.
  std::optional<InputFile> table_file;
  StoredBlocks table_in_memory;

  // Refuses blocks that do not tile the tensor.
  StoredBlocks blocks_of(const std::string& name) const;
  // The names of all the files that may be a part of the checkpoint.
  std::set<std::string> files() const;
};

// Refuses an index that is damaged or too new.
CheckpointIndex read_checkpoint_index(const std::filesystem::path& folder);

// A rank's manifest is what it wrote, as bytes that it can send to the rank that writes the index:
// one such entry for each piece.
std::string manifest_entry(const Parameter& parameter, StateKind kind,
                           std::span<const StoredBlock> blocks);

// Merges the manifests, by rank, into the index, which makes the folder a checkpoint. Fails if the
// blocks of a tensor leave a gap or overlap.
void write_checkpoint_index(const std::filesystem::path& folder, const CheckpointInfo& info,
                            const std::vector<std::string>& manifests);

// "rank-00003.safetensors".
std::string rank_file_name(Index rank);
// "norm.weight" for a weight, and "norm.weight:first_moment" for an optimizer's slot.
std::string state_name(std::string_view parameter, StateKind kind);
bool is_weight_name(std::string_view name);
// A piece's name in its file: "norm.weight[0:1,0:768]".
std::string piece_name(std::string_view tensor, const Region& region);

// Cuts a piece into blocks of whole rows, of about 1 MiB, so that a part of it can be read alone.
std::vector<Region> blocks_of_piece(const Region& piece);
// The rows in each of those blocks, except perhaps the last.
Index block_rows(const Region& piece);

std::uint64_t checksum(std::span<const std::byte> bytes);
// Readers of JSON round long integers, so it holds a checksum as 16 hexadecimal digits.
std::string hex_text(std::uint64_t checksum);
// A text of `count` of those.
std::vector<std::uint64_t> read_checksums(const JsonField& field, Index count);

}  // namespace plait
