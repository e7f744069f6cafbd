#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/hub/repository.h"

namespace plait {

// What the hub's API says of one commit of a data set.
struct Listing {
  std::string commit;
  std::map<std::filesystem::path, Index> bytes;  // By each file's path. 0 if it is not told.

  // Hidden files are left out. Refuses a path that leads out of the data set.
  static Listing parse(std::string_view json, std::string_view source);
};

// A data set on the hub, or a part of it: OWNER/NAME[@REVISION][/FOLDER, FILE or PATTERN].
class HubDataSet {
 public:
  static bool is_name(const std::filesystem::path& source);

  // Asks for the list of files, unless the cache has it.
  HubDataSet(const std::filesystem::path& source, const Reporter& reporter);

  // Those within the part, by their paths in the data set.
  std::vector<std::filesystem::path> files() const;
  // Empty unless the part is a file or a pattern.
  std::vector<std::filesystem::path> named_files() const;

  // Downloads those of the files that the cache lacks, and returns where they all are.
  std::vector<std::filesystem::path> fetch(const std::vector<std::filesystem::path>& files);

 private:
  void fetch_listing();

  const Reporter& reporter_;
  Repository repository_;
  std::filesystem::path part_;
  Listing listing_;
};

}  // namespace plait
