#include "data/weights/checkpoint.h"

#include <algorithm>
#include <charconv>
#include <mutex>

#include "core/file.h"
#include "data/weights/checkpoint_index.h"

namespace plait {

namespace fs = std::filesystem;

std::string checkpoint_name(Index step) { return fmt::format("step-{:06}", step); }

std::optional<Index> step_of_checkpoint(const fs::path& folder) {
  const std::string name = folder.filename().string();
  Index step = -1;
  std::from_chars(name.data() + (name.find('-') + 1), name.data() + name.size(), step);
  return step >= 0 && name == checkpoint_name(step) ? std::optional(step) : std::nullopt;
}

std::vector<fs::path> checkpoints_in(const fs::path& run) {
  std::vector<fs::path> folders;
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(run, ignored)) {
    if (step_of_checkpoint(entry) && entry.is_directory(ignored)) folders.push_back(entry.path());
  }
  std::ranges::sort(folders, std::greater(), step_of_checkpoint);
  return folders;
}

std::optional<CheckpointInfo> newest_checkpoint_info(const fs::path& run) {
  for (const fs::path& folder : checkpoints_in(run)) {
    try {
      return read_checkpoint_index(folder).info;
    } catch (const InputError&) {
      continue;  // Resuming reports the damage, and goes back to the checkpoint before.
    }
  }
  return std::nullopt;
}

std::optional<fs::path> find_checkpoint(const fs::path& folder) {
  const std::vector<fs::path> candidates =
      exists(folder / checkpoint_index_name) ? std::vector{folder} : checkpoints_in(folder);
  if (candidates.empty()) return std::nullopt;
  const fs::path& newest = candidates.front();
  const auto require_file = [&](std::string_view name) {
    if (exists(newest / name)) return;
    refuse("{}: has lost its {}. Restore that file, or name another checkpoint{}.", newest.string(),
           name, candidates.size() > 1 ? ", such as " + candidates[1].string() : "");
  };
  require_file(checkpoint_index_name);
  const CheckpointIndex index = read_checkpoint_index(newest);
  for (const std::string& name : index.info.side_files) require_file(name);
  return newest;
}

class Checkpoint::Contents {
 public:
  explicit Contents(const fs::path& folder)
      : folder_(folder), index_(read_checkpoint_index(folder)) {}

  const CheckpointIndex& index() const { return index_; }

  const IndexedTensors::value_type& find(const Parameter& parameter, StateKind kind) const {
    const std::string name = state_name(parameter.name, kind);
    const auto found = index_.tensors.find(name);
    if (found == index_.tensors.end()) {
      refuse("{}: lacks {}. It is a checkpoint of another model.", folder_.string(), name);
    }
    if (found->second.rows != parameter.rows || found->second.columns != parameter.columns) {
      refuse("{}: {} is {} x {}, but the model's is {} x {}.", folder_.string(), name,
             found->second.rows, found->second.columns, parameter.rows, parameter.columns);
    }
    return *found;
  }

  // A tensor is read in many small regions, one after another, so the last one's list is kept.
  std::shared_ptr<const StoredBlocks> blocks_of(const std::string& tensor) const {
    const std::scoped_lock lock(mutex_);
    if (!last_blocks_ || tensor != last_tensor_) {
      last_blocks_ = std::make_shared<StoredBlocks>(index_.blocks_of(tensor));
      last_tensor_ = tensor;
    }
    return last_blocks_;
  }

  void read(const Parameter& parameter, StateKind kind, const Region& region,
            std::span<float> out) const {
    const std::string& name = find(parameter, kind).first;
    const auto blocks = blocks_of(name);
    std::vector<float> values;
    for (const StoredBlock& block : *blocks) {
      const Region wanted = intersect(block.region, region);
      if (wanted.empty()) continue;
      read_block(name, block, values);
      for (Index row = wanted.rows.begin; row < wanted.rows.end; ++row) {
        const auto place = [&](const Region& in) {
          return (row - in.rows.begin) * in.columns.size() + wanted.columns.begin -
                 in.columns.begin;
        };
        std::copy_n(&values[place(block.region)], wanted.columns.size(), &out[place(region)]);
      }
    }
  }

  void read_block(const std::string& tensor, const StoredBlock& block,
                  std::vector<float>& values) const {
    const auto file = open(block.rank);
    if (block.region.size() * Index{sizeof(float)} > file->size() - block.offset) {
      refuse("{}: is cut short: it lacks {:.200}.", file->path().string(),
             piece_name(tensor, block.region));
    }
    values.resize(block.region.size());
    const std::span<std::byte> bytes = std::as_writable_bytes(std::span(values));
    file->read(block.offset, bytes);
    if (checksum(bytes) != block.checksum) {
      refuse("{}: is damaged: the checksum of {:.200} is wrong.", file->path().string(),
             piece_name(tensor, block.region));
    }
  }

 private:
  // A job may have had more ranks than a process may have open files. Opening one reads nothing.
  std::shared_ptr<const InputFile> open(Index rank) const {
    constexpr std::size_t max_open_files = 64;
    const std::scoped_lock lock(mutex_);
    if (open_files_.size() >= max_open_files && !open_files_.contains(rank)) open_files_.clear();
    auto& file = open_files_[rank];
    if (!file) file = std::make_shared<InputFile>(folder_ / rank_file_name(rank));
    return file;
  }

  fs::path folder_;
  CheckpointIndex index_;
  mutable std::mutex mutex_;
  mutable std::string last_tensor_;
  mutable std::shared_ptr<const StoredBlocks> last_blocks_;
  mutable std::map<Index, std::shared_ptr<const InputFile>> open_files_;
};

Checkpoint::Checkpoint(const fs::path& folder) : contents_(std::make_shared<Contents>(folder)) {}

const CheckpointInfo& Checkpoint::info() const { return contents_->index().info; }

std::vector<std::string> Checkpoint::parameters() const {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : contents_->index().tensors) {
    if (is_weight_name(name)) names.push_back(name);
  }
  return names;
}

bool Checkpoint::holds(const Parameter& parameter, StateKind kind) const {
  return contents_->index().tensors.contains(state_name(parameter.name, kind));
}

void Checkpoint::require(const std::vector<Parameter>& parameters, StateKind kind) const {
  for (const Parameter& parameter : parameters) contents_->find(parameter, kind);
}

ParameterReader Checkpoint::reader(StateKind kind) const {
  return [contents = contents_, kind](const Parameter& parameter, const Region& region,
                                      std::span<float> out) {
    contents->read(parameter, kind, region, out);
  };
}

void Checkpoint::verify(int part, int parts, const std::function<void()>& progress) const {
  const Range share = shard_of(contents_->index().block_count, parts, part);
  std::vector<float> values;
  for (const auto& [name, tensor] : contents_->index().tensors) {
    const Range numbers = intersect(tensor.blocks, share);
    if (numbers.empty()) continue;
    const auto blocks = contents_->blocks_of(name);
    for (Index number = numbers.begin; number < numbers.end; ++number) {
      contents_->read_block(name, (*blocks)[number - tensor.blocks.begin], values);
      if (progress) progress();
    }
  }
}

}  // namespace plait
