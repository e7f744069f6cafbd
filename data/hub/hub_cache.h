#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <string_view>

namespace plait {

// Safe in a URL and as the name of a file within a folder.
bool is_plain_name(std::string_view name);

// Makes the folder that is to hold `file`, and returns `file`.
std::filesystem::path with_folder(const std::filesystem::path& file);

enum class RepositoryKind { model, data_set };

// One repository in the cache, laid out as Hugging Face's own client does it, so that each finds
// what the other has fetched: refs/REVISION names a commit, snapshots/COMMIT has its files, and
// .no_exist/COMMIT notes the files that it lacks. Other programs trust all three for good.
//
// What may pass, such as an outage, is noted apart, and only for the processes that are already
// running. So the ranks of a job act alike and ask once, and the next job asks again.
class HubCache {
 public:
  HubCache(RepositoryKind kind, const std::string& name, std::string revision);

  const std::filesystem::path& root() const { return root_; }
  std::filesystem::path reference() const { return root_ / "refs" / revision_; }
  const std::string& revision() const { return revision_; }
  std::filesystem::path snapshot() const { return root_ / "snapshots" / commit_; }
  std::filesystem::path lock(std::string_view file) const;

  // Empty while the cache has nothing of the repository.
  const std::string& commit() const { return commit_; }
  void read_commit();
  // Starts the snapshot of `commit` with one file.
  void start(const std::string& commit, std::string_view file, std::string_view content);

  // Why `path` cannot be the repository's `file`. A data set's formats are checked as they are
  // read.
  std::optional<std::string> fault_of(std::string_view file,
                                      const std::filesystem::path& path) const;
  // Whether the file is there, and is sound.
  bool has(std::string_view file) const;
  bool has_tokenizer() const;
  // Whether the weights that a reader of the snapshot would choose are all there.
  bool has_weights() const;
  // The files that a cached index lists.
  std::set<std::string> shards(std::string_view index) const;

  // Whether the hub is known not to have the file.
  bool lacks(std::string_view file) const;
  void note_absence(std::string_view file, bool is_certain) const;
  void forget_absence(std::string_view file) const;

  // Why the hub could not be asked, if this job has already tried.
  std::optional<std::string> outage() const;
  void note_outage(std::string_view reason) const;

 private:
  std::filesystem::path lasting_note(std::string_view file) const;
  std::filesystem::path passing_note(std::string_view subject) const;

  RepositoryKind kind_;
  std::filesystem::path root_;
  std::filesystem::path locks_;
  std::string revision_;
  std::string commit_;
  mutable std::set<std::string, std::less<>> sound_files_;
};

}  // namespace plait
