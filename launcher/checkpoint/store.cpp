#include "launcher/checkpoint/store.h"

#include <algorithm>
#include <exception>
#include <limits>
#include <random>
#include <utility>

#include "core/error.h"
#include "core/file.h"
#include "core/reporter.h"
#include "data/weights/checkpoint_index.h"
#include "models/side_files.h"
#include "parallel/ranks/tree.h"

namespace plait {
namespace {

namespace fs = std::filesystem;

// Checkpoints are built, and taken apart, under such a name.
constexpr std::string_view scratch_prefix = ".plait-scratch-";

// Random, because a rank of a killed job may still be writing into the last one.
std::string new_scratch_name() {
  return fmt::format("{}{:08x}", scratch_prefix, std::random_device()());
}

void rename_folder(const fs::path& from, const fs::path& to) {
  std::error_code error;
  fs::rename(from, to, error);
  if (error) fail("{}: cannot be renamed to {}: {}.", from.string(), to.string(), error.message());
}

fs::path set_aside(const fs::path& folder, std::string_view reason) {
  fs::path aside = fmt::format("{}.{}", folder.string(), reason);
  for (int n = 2; exists(aside); ++n) aside = fmt::format("{}.{}-{}", folder.string(), reason, n);
  rename_folder(folder, aside);
  return aside;
}

bool is_wholly_ours(const fs::path& folder) {
  if (fs::is_symlink(folder)) return false;
  std::set<std::string> ours;
  try {
    ours = read_checkpoint_index(folder).files();
  } catch (const InputError&) {
    return false;
  }
  for (const fs::path& file : side_files_in(folder)) ours.insert(file.filename());
  for (const std::string& file : std::set(ours)) ours.insert(fs::path(file).parent_path());
  return std::ranges::all_of(fs::recursive_directory_iterator(folder), [&](const fs::path& file) {
    return ours.contains(file.lexically_relative(folder));
  });
}

// The copy is synced, and the other ranks hear of its progress.
void copy_whole(const fs::path& from, const fs::path& to, ProcessGroup& ranks) {
  constexpr Index bytes_at_once = Index{1} << 24;
  const InputFile original(from);
  OutputFile copy(to);
  while (copy.size() < original.size()) {
    copy.append(original.read(copy.size(), std::min(bytes_at_once, original.size() - copy.size())));
    ranks.make_progress();
  }
  copy.commit();
}

// Collective. Gives all ranks the first error, or nothing. Throwing would leave the others waiting.
std::string first_error(ProcessGroup& ranks, const std::function<void()>& work) {
  std::string own;
  try {
    work();
  } catch (const std::runtime_error& error) {
    own = error.what();
  }
  return first_text(ranks, own);
}

}  // namespace

CheckpointStore::CheckpointStore(ProcessGroup& ranks, fs::path run)
    : ranks_(ranks), run_(std::move(run)) {
  // A folder of the same name on another host's own disk lacks the mark.
  const bool is_first = ranks_.rank() == 0;
  const fs::path mark = first_text(ranks_, is_first ? make_draft().string() : "");
  const std::string error = first_error(ranks_, [&] { OutputFile(mark / "trial").append("."); });
  if (is_first) remove_drafts([&] { ranks_.make_progress(); });
  if (!error.empty()) {
    refuse("output: not every rank can write to {}. Name a folder that all hosts share. {}",
           run_.string(), error);
  }
}

std::optional<Checkpoint> CheckpointStore::newest_intact() {
  // One rank lists the folder, since a network file system may show each host another past.
  std::vector<Index> steps;
  if (ranks_.rank() == 0) {
    for (const fs::path& folder : folders()) steps.push_back(step_of_checkpoint(folder).value());
  }

  std::vector<std::string> faults;
  for (const Index step : broadcast(ranks_, steps)) {
    std::string fault;
    std::optional<Checkpoint> checkpoint = open_intact(step, fault);
    if (!checkpoint) {
      damaged_.push_back(folder_of(step));
      faults.push_back(fault);
      continue;
    }
    for (std::size_t i = 0; i < faults.size() && ranks_.rank() == 0; ++i) {
      stderr_reporter().warn("the checkpoint {} is damaged, so {} is used. {}",
                             damaged_[i].filename().string(), checkpoint_name(step), faults[i]);
    }
    return checkpoint;
  }
  if (faults.empty()) return std::nullopt;
  refuse(
      "Every checkpoint in {} is damaged. Restore one, or move them away to start again at step "
      "1. {}",
      run_.string(), faults.front());
}

std::optional<Checkpoint> CheckpointStore::open_intact(Index step, std::string& fault) const {
  std::optional<Checkpoint> checkpoint;
  std::exception_ptr too_new;
  fault = first_error(ranks_, [&] {
    try {
      checkpoint.emplace(folder_of(step));
    } catch (const NewerCheckpoint&) {
      too_new = std::current_exception();
      return;
    }
    if (checkpoint->info().step != step) {
      refuse("{}: holds step {}.", folder_of(step).string(), checkpoint->info().step);
    }
    checkpoint->verify(ranks_.rank(), ranks_.size(), [&] { ranks_.make_progress(); });
  });
  if (too_new) std::rethrow_exception(too_new);
  return fault.empty() ? checkpoint : std::nullopt;
}

Index CheckpointStore::free_bytes() const {
  constexpr std::uintmax_t no_limit = std::numeric_limits<Index>::max();
  std::error_code error;
  const fs::space_info space = ranks_.rank() == 0 ? fs::space(run_, error) : fs::space_info{};
  const bool is_known = !error && space.capacity > 0;
  return broadcast<Index>(ranks_, is_known ? std::min(space.available, no_limit) : no_limit);
}

std::vector<fs::path> CheckpointStore::folders() const {
  std::vector<fs::path> all = checkpoints_in(run_);
  std::erase_if(all, [&](const fs::path& one) { return std::ranges::count(damaged_, one) > 0; });
  return all;
}

void CheckpointStore::set_damaged_aside() {
  for (const fs::path& folder : std::exchange(damaged_, {})) {
    stderr_reporter().warn("the damaged checkpoint is kept as {}.",
                           set_aside(folder, "damaged").string());
  }
}

std::vector<fs::path> CheckpointStore::set_diverged_aside(Index step) const {
  std::vector<fs::path> names;
  for (const fs::path& folder : checkpoints_in(run_)) {
    if (step_of_checkpoint(folder) >= step) names.push_back(set_aside(folder, "diverged"));
  }
  return names;
}

std::optional<fs::path> CheckpointStore::newest_before(Index step) const {
  for (const fs::path& folder : checkpoints_in(run_)) {
    if (step_of_checkpoint(folder) < step) return folder;
  }
  return std::nullopt;
}

void CheckpointStore::link(std::string_view name, Index step) const {
  // Made beside it and renamed, so that the link is never missing.
  const fs::path draft = make_draft();
  std::error_code error;
  fs::create_directory_symlink(checkpoint_name(step), draft / name, error);
  if (!error) fs::rename(draft / name, run_ / name, error);
  if (error) {
    fail("{}: cannot be made a link to {}: {}.", (run_ / name).string(), checkpoint_name(step),
         error.message());
  }
  fs::remove(draft, error);
  sync_folder(run_);
}

std::optional<Index> CheckpointStore::linked_step(std::string_view name) const {
  std::error_code no_link;
  const fs::path target = fs::read_symlink(run_ / name, no_link);
  if (no_link || !is_there(run_ / name)) return std::nullopt;
  return step_of_checkpoint((target / "").parent_path());
}

void CheckpointStore::adopt(const fs::path& checkpoint, std::string_view name) const {
  const fs::path kept = run_ / name;
  if (is_taken(kept)) {
    const auto index_in = [](const fs::path& folder) {
      return read_text(folder / checkpoint_index_name, Index{1} << 30);
    };
    if (is_there(kept / checkpoint_index_name) && index_in(kept) == index_in(checkpoint)) return;
    set_aside(kept, "earlier");
  }
  const fs::path draft = make_draft();
  for (const std::string& file : read_checkpoint_index(checkpoint).files()) {
    if (!exists(checkpoint / file)) continue;  // A rank that saved nothing.
    fs::create_directories((draft / file).parent_path());
    std::error_code cannot_link;
    fs::create_hard_link(canonical(checkpoint / file), draft / file, cannot_link);
    if (cannot_link) copy_whole(checkpoint / file, draft / file, ranks_);
  }
  sync_folder(draft);
  rename_folder(draft, kept);
  sync_folder(run_);
}

fs::path CheckpointStore::make_draft() const {
  fs::path draft = run_ / new_scratch_name();
  std::error_code found_by_the_first_write;
  fs::create_directory(draft, found_by_the_first_write);
  return draft;
}

void CheckpointStore::publish(const fs::path& draft, Index step) const {
  rename_folder(draft, folder_of(step));
  sync_folder(run_);
}

void CheckpointStore::remove_drafts(const std::function<void()>& progress) const {
  std::error_code ignored;
  for (const fs::path& folder : fs::directory_iterator(run_, ignored)) {
    if (!folder.filename().string().starts_with(scratch_prefix) || fs::is_symlink(folder)) continue;
    for (const fs::path& file : fs::directory_iterator(folder, ignored)) {
      fs::remove_all(file, ignored);
      if (progress) progress();
    }
    fs::remove(folder, ignored);
  }
}

void CheckpointStore::prune(const Pruning& pruning) {
  std::set<Index> linked;
  for (const fs::directory_entry& entry : fs::directory_iterator(run_)) {
    if (const auto step = linked_step(entry.path().filename().string())) linked.insert(*step);
  }
  int newer = 0;
  for (const fs::path& folder : checkpoints_in(run_)) {
    const Index step = step_of_checkpoint(folder).value();
    if (step != pruning.superseded && newer++ < pruning.keep) continue;
    if (folder == pruning.spared || linked.contains(step) || foreign_.contains(folder)) continue;
    try {
      if (is_wholly_ours(folder)) {
        // Renamed first, so that nothing half removed looks like a checkpoint.
        rename_folder(folder, run_ / new_scratch_name());
      } else {
        foreign_.insert(folder);
      }
    } catch (const std::runtime_error& error) {
      stderr_reporter().warn("an old checkpoint stays. {}", error.what());
    }
  }
  remove_drafts();
}

}  // namespace plait
