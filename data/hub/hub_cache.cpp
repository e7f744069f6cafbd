#include "data/hub/hub_cache.h"

#include <algorithm>
#include <cctype>

#include "core/error.h"
#include "core/file.h"
#include "data/hub/file_check.h"
#include "data/hub/settings.h"
#include "data/json.h"
#include "data/weights/weight_folder.h"
#include "data/words.h"

namespace plait {
namespace {

namespace fs = std::filesystem;

const fs::file_time_type process_start = fs::file_time_type::clock::now();

bool is_of_this_job(const fs::path& note) {
  std::error_code missing;
  return fs::last_write_time(note, missing) >= process_start && !missing;
}

}  // namespace

bool is_plain_name(std::string_view name) {
  return !name.empty() && name.size() <= 200 && name[0] != '.' &&
         std::ranges::all_of(name, [](unsigned char c) {
           return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.';
         });
}

fs::path with_folder(const fs::path& file) {
  std::error_code error;
  fs::create_directories(file.parent_path(), error);
  if (error) {
    fail("{}: cannot be made: {}. Set HF_HOME to a folder that can be written.",
         file.parent_path().string(), error.message());
  }
  return file;
}

HubCache::HubCache(RepositoryKind kind, const std::string& name, std::string revision)
    : kind_(kind), revision_(std::move(revision)) {
  std::string folder = (kind == RepositoryKind::model ? "models--" : "datasets--") + name;
  if (const std::size_t slash = folder.find('/'); slash != std::string::npos) {
    folder.replace(slash, 1, "--");
  }
  root_ = hub_cache_folder() / folder;
  locks_ = hub_cache_folder() / ".locks" / folder;
  read_commit();
}

fs::path HubCache::lock(std::string_view file) const {
  return with_folder(locks_ / fmt::format("plait.{}.lock", file));
}

void HubCache::read_commit() {
  commit_ = trim(is_there(reference()) ? read_text(reference(), 4096) : "");
  if (!is_plain_name(commit_)) commit_.clear();
  // Hugging Face's client writes no reference for a revision that is itself a commit.
  if (commit_.empty() && revision_ != "main" && is_there(root_ / "snapshots" / revision_)) {
    commit_ = revision_;
  }
}

void HubCache::start(const std::string& commit, std::string_view file, std::string_view content) {
  commit_ = commit;
  write_file(with_folder(snapshot() / file), content);
  write_file(with_folder(reference()), commit_);
}

std::optional<std::string> HubCache::fault_of(std::string_view file, const fs::path& path) const {
  return fault_of_file(kind_ == RepositoryKind::model ? file : "", path);
}

bool HubCache::has(std::string_view file) const {
  if (sound_files_.contains(file)) return true;
  const fs::path path = snapshot() / file;
  if (commit_.empty() || !is_there(path)) return false;
  // Hugging Face's client makes links, to files that it has checked. Offline nothing can replace a
  // damaged file, and whoever reads it gives the better message.
  const bool checks =
      kind_ == RepositoryKind::model && !is_symlink(path) && !hub_offline_variable();
  if (checks && fault_of(file, path)) return false;
  sound_files_.emplace(file);
  return true;
}

bool HubCache::has_tokenizer() const {
  return is_there(snapshot() / "tokenizer.json") ? has("tokenizer.json")
                                                 : has("vocab.json") && has("merges.txt");
}

bool HubCache::has_weights() const {
  for (const std::string_view file : weight_file_names) {
    if (is_there(snapshot() / file)) return has(file);
    const std::string index = index_of(file);
    if (!is_there(snapshot() / index)) continue;
    return has(index) &&
           std::ranges::all_of(shards(index), [&](std::string_view shard) { return has(shard); });
  }
  return false;
}

std::set<std::string> HubCache::shards(std::string_view index) const {
  const fs::path path = snapshot() / index;
  const Json json = read_json(path);
  if (!json.contains("weight_map")) refuse("{}: has no weight_map.", path.string());
  std::set<std::string> names;
  for (const Json& name : json["weight_map"]) {
    if (!name.is_string() || !is_plain_name(name.get<std::string>())) {
      refuse("{}: lists {:.200}, which is not the name of a file in its own folder.", path.string(),
             name.dump());
    }
    names.insert(name.get<std::string>());
  }
  return names;
}

bool HubCache::lacks(std::string_view file) const {
  return !is_there(snapshot() / file) &&
         (is_there(lasting_note(file)) || is_of_this_job(passing_note(file)));
}

void HubCache::note_absence(std::string_view file, bool is_certain) const {
  std::error_code ignored;
  // The hub is asked for a file that is there only if it is damaged.
  fs::remove(snapshot() / file, ignored);
  write_file(with_folder(is_certain ? lasting_note(file) : passing_note(file)), "");
}

void HubCache::forget_absence(std::string_view file) const {
  std::error_code ignored;
  fs::remove(lasting_note(file), ignored);
  fs::remove(passing_note(file), ignored);
}

std::optional<std::string> HubCache::outage() const {
  const fs::path note = passing_note("outage");
  return is_of_this_job(note) ? std::optional(read_text(note, 1 << 16)) : std::nullopt;
}

void HubCache::note_outage(std::string_view reason) const {
  write_file(passing_note("outage"), reason);
}

fs::path HubCache::lasting_note(std::string_view file) const {
  return root_ / ".no_exist" / commit_ / file;
}

fs::path HubCache::passing_note(std::string_view subject) const {
  return locks_ / fmt::format("plait.{}.note", subject);
}

}  // namespace plait
