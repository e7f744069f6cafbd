#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "data/weights/checkpoint_index.h"
#include "data/weights/safetensors.h"

namespace plait {

// A rectangle that one rank stores. Over all ranks, the pieces of a tensor must tile it.
struct CheckpointPiece {
  const Parameter* parameter = nullptr;
  StateKind kind = StateKind::weight;
  Region region;  // Not empty.
};

// A run whose weights are no longer of any use.
class Divergence : public RunError {
 public:
  using RunError::RunError;
};

// Writes one rank's file of a checkpoint. A rank without pieces writes none.
class CheckpointFileWriter {
 public:
  // `folder` exists.
  CheckpointFileWriter(const std::filesystem::path& folder, int rank,
                       std::vector<CheckpointPiece> pieces);

  // Takes the next of the pieces' blocks, as `blocks_of_piece` cuts them, row by row.
  // Throws a Divergence for a value that is not finite.
  void append(std::span<const float> block);
  // Makes the file appear, whole and synced, and returns its manifest.
  std::string commit();

 private:
  std::filesystem::path path_;
  std::vector<CheckpointPiece> pieces_;
  std::optional<SafetensorsWriter> file_;
  StoredBlocks blocks_;
  std::vector<std::size_t> piece_of_block_;
  std::size_t appended_ = 0;
  Index bytes_ = 0;  // Of all the values.
};

}  // namespace plait
