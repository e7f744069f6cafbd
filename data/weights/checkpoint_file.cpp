#include "data/weights/checkpoint_file.h"

#include <cmath>

namespace plait {

CheckpointFileWriter::CheckpointFileWriter(const std::filesystem::path& folder, int rank,
                                           std::vector<CheckpointPiece> pieces)
    : path_(folder / rank_file_name(rank)), pieces_(std::move(pieces)) {
  std::vector<SafetensorsWriter::Entry> entries;
  for (const auto& [parameter, kind, region] : pieces_) {
    for (const Region& block : blocks_of_piece(region)) {
      blocks_.push_back({rank, bytes_, block});
      piece_of_block_.push_back(entries.size());
      bytes_ += block.size() * Index{sizeof(float)};
    }
    entries.push_back({piece_name(state_name(parameter->name, kind), region),
                       DType::f32,
                       {region.rows.size(), region.columns.size()}});
  }
  if (!entries.empty()) file_.emplace(path_, std::move(entries));
}

void CheckpointFileWriter::append(std::span<const float> block) {
  if (!std::ranges::all_of(block, [](float value) { return std::isfinite(value); })) {
    const CheckpointPiece& piece = pieces_[piece_of_block_.at(appended_)];
    throw Divergence(state_name(piece.parameter->name, piece.kind) + " is not finite.");
  }
  blocks_.at(appended_++).checksum = checksum(std::as_bytes(block));
  file_->append(block);
}

std::string CheckpointFileWriter::commit() {
  if (!file_) return "";
  file_->commit();
  const Index header_bytes = static_cast<Index>(file_size(path_)) - bytes_;
  for (StoredBlock& block : blocks_) block.offset += header_bytes;

  std::string manifest;
  std::span<const StoredBlock> left = blocks_;
  for (const auto& [parameter, kind, region] : pieces_) {
    const Index count = divide_up(region.rows.size(), block_rows(region));
    manifest += manifest_entry(*parameter, kind, left.first(count));
    left = left.subspan(count);
  }
  return manifest;
}

}  // namespace plait
