#pragma once

// Plait's checkpoints. A folder has one safetensors file per rank, which holds rectangles of
// tensors under their global names, and an index that says where each one is. Nothing in it
// depends on the layout that wrote it, or on where the folder lies.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/error.h"
#include "core/parameter.h"

namespace plait {

constexpr int checkpoint_version = 3;
constexpr std::string_view checkpoint_index_name = "checkpoint.json";

// With a source's tokens, this decides which sample comes at each position.
struct SampleOrder {
  Index seq_len = 0;
  std::optional<Index> shuffle_seed = {};  // None if they come in the files' order.
  std::optional<Index> masking_seed = {};  // Of the masked objective.
  bool packs_records = false;
  bool splits_texts = false;  // A text among the records goes on over several samples.

  bool operator==(const SampleOrder&) const = default;
};

// Where a run is in one of its sources. Data without weights is one source, which has no name.
struct SavedSource {
  std::string name = {};
  std::uint64_t fingerprint = 0;  // Of its tokens.
  SampleOrder order = {};
  double weight = 1;
  Index start = 0;  // The samples that it had given when the present weights took effect.
  Index salt = 0;   // Tells its shuffle from that of the other sources.
};

// What a run began from. Each hash is a folder's `identity_of`, or 0 if the key named none.
struct Origin {
  std::string pretrained;  // A hub name or an absolute path.
  std::uint64_t pretrained_hash = 0;
  std::uint64_t adapter_hash = 0;
  std::vector<int> keep_layers = {};  // Empty: all of its blocks.
};

// What a checkpoint holds beside tensors.
struct CheckpointInfo {
  std::string model = "{}";  // A JSON object that describes the model.
  Index step = 0;            // Completed steps.
  Index adam_count = 0;      // Those of them that were not skipped.
  Index samples = 0;         // Samples that they consumed.
  std::vector<SavedSource> sources = std::vector<SavedSource>(1);
  std::vector<std::string> side_files;  // The paths, within it, of the tokenizer's files and such.
  // Of these weights, if it was measured. Losses compare only where the fingerprints are equal.
  std::optional<double> validation_loss;
  std::uint64_t validation_fingerprint = 0;
  std::optional<Origin> origin = {};  // None if it is not known.
};

// "step-000100".
std::string checkpoint_name(Index step);
// The step in exactly such a name.
std::optional<Index> step_of_checkpoint(const std::filesystem::path& folder);
// The folders in `run` that have such a name, newest first. They may be damaged.
std::vector<std::filesystem::path> checkpoints_in(const std::filesystem::path& run);
// Of the newest of them whose index can be read.
std::optional<CheckpointInfo> newest_checkpoint_info(const std::filesystem::path& run);

// The checkpoint that `folder` stands for as a model: itself, or the newest of the run that it is.
// Refuses one that has lost its index or a side file, and so would pass for another model.
std::optional<std::filesystem::path> find_checkpoint(const std::filesystem::path& folder);

// A checkpoint in a later format: whole, for all we know, but not for this version to read.
class NewerCheckpoint : public InputError {
 public:
  using InputError::InputError;
};

// Reads any region of any tensor. All damage is an InputError that names the file. Cheap to copy,
// and threads may share one.
class Checkpoint {
 public:
  // Reads and checks the index alone.
  explicit Checkpoint(const std::filesystem::path& folder);

  const CheckpointInfo& info() const;
  // The names of the parameters that it has weights for.
  std::vector<std::string> parameters() const;
  bool holds(const Parameter& parameter, StateKind kind) const;
  // Refuses unless the checkpoint has every parameter, in its shape.
  void require(const std::vector<Parameter>& parameters, StateKind kind) const;
  // What it reads has passed its checksum.
  ParameterReader reader(StateKind kind) const;
  // Reads and checks all of share `part` out of `parts` of the values, so that ranks can divide the
  // work. Calls `progress` after each MiB.
  void verify(int part = 0, int parts = 1, const std::function<void()>& progress = {}) const;

 private:
  class Contents;

  std::shared_ptr<const Contents> contents_;
};

}  // namespace plait
