#include "launcher/checkpoint/store.h"

#include <algorithm>
#include <exception>
#include <random>
#include <set>
#include <sstream>
#include <utility>

#include "core/error.h"
#include "core/file.h"
#include "data/weights/checkpoint_index.h"
#include "launcher/run/notices.h"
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
  return std::ranges::all_of(fs::directory_iterator(folder),
                             [&](const fs::path& file) { return ours.contains(file.filename()); });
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
  std::string list;
  if (ranks_.rank() == 0) {
    for (const fs::path& folder : checkpoints_in(run_)) list += folder.filename().string() + '\n';
  }
  std::istringstream names(first_text(ranks_, list));

  std::vector<std::string> faults;
  for (std::string name; std::getline(names, name);) {
    std::optional<Checkpoint> checkpoint;
    std::exception_ptr too_new;
    const std::string fault = first_error(ranks_, [&] {
      try {
        checkpoint.emplace(run_ / name);
      } catch (const NewerCheckpoint&) {
        too_new = std::current_exception();
        return;
      }
      if (checkpoint_name(checkpoint->info().step) != name) {
        refuse("{}: holds step {}.", (run_ / name).string(), checkpoint->info().step);
      }
      checkpoint->verify(ranks_.rank(), ranks_.size(), [&] { ranks_.make_progress(); });
    });
    if (too_new) std::rethrow_exception(too_new);
    if (!fault.empty()) {
      damaged_.push_back(run_ / name);
      faults.push_back(fault);
      continue;
    }
    for (std::size_t i = 0; i < faults.size() && ranks_.rank() == 0; ++i) {
      warn(fmt::format("the checkpoint {} is damaged, so {} is used. {}",
                       damaged_[i].filename().string(), name, faults[i]));
    }
    return checkpoint;
  }
  if (faults.empty()) return std::nullopt;
  refuse(
      "Every checkpoint in {} is damaged. Restore one, or move them away to start again at step "
      "1. {}",
      run_.string(), faults.front());
}

void CheckpointStore::set_damaged_aside() {
  for (const fs::path& folder : std::exchange(damaged_, {})) {
    warn(fmt::format("the damaged checkpoint is kept as {}.",
                     set_aside(folder, "damaged").string()));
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

std::optional<double> CheckpointStore::link_best(std::uint64_t validation_fingerprint) const {
  std::optional<double> lowest;
  fs::path best;
  for (const fs::path& folder : checkpoints_in(run_)) {
    if (std::ranges::count(damaged_, folder) > 0) continue;
    try {
      const CheckpointInfo info = read_checkpoint_index(folder).info;
      if (!info.validation_loss || info.validation_fingerprint != validation_fingerprint) continue;
      if (lowest && *info.validation_loss > *lowest) continue;
      lowest = info.validation_loss;
      best = folder.filename();
    } catch (const InputError&) {
      continue;  // A damaged one cannot be the best.
    }
  }
  const fs::path link = run_ / best_link_name;
  std::error_code error;
  if (!lowest) {
    if (fs::is_symlink(link) && !fs::exists(link, error)) fs::remove(link, error);
    return lowest;
  }
  // Made beside it and renamed, so that the link is never missing.
  const fs::path draft = make_draft();
  fs::create_directory_symlink(best, draft / best_link_name, error);
  if (!error) fs::rename(draft / best_link_name, link, error);
  if (error)
    fail("{}: cannot be made a link to {}: {}.", link.string(), best.string(), error.message());
  fs::remove(draft, error);
  sync_folder(run_);
  return lowest;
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
      fs::remove(file, ignored);
      if (progress) progress();
    }
    fs::remove(folder, ignored);
  }
}

void CheckpointStore::prune(int keep, const std::optional<fs::path>& spared) const {
  const std::vector<fs::path> folders = checkpoints_in(run_);
  std::error_code no_link;
  const fs::path best = fs::read_symlink(run_ / best_link_name, no_link);
  for (std::size_t i = keep; i < folders.size(); ++i) {
    if (folders[i] == spared || folders[i].filename() == best) continue;
    try {
      // Renamed first, so that nothing half removed looks like a checkpoint.
      if (is_wholly_ours(folders[i])) rename_folder(folders[i], run_ / new_scratch_name());
    } catch (const std::runtime_error& error) {
      warn(fmt::format("an old checkpoint stays. {}", error.what()));
    }
  }
  remove_drafts();
}

}  // namespace plait
