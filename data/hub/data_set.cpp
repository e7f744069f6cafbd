#include "data/hub/data_set.h"

#include <algorithm>
#include <iterator>

#include <fnmatch.h>

#include "core/error.h"
#include "core/file.h"
#include "core/mapped.h"
#include "core/units.h"
#include "data/hub/settings.h"
#include "data/json.h"
#include "data/make_once.h"

namespace plait {
namespace {

namespace fs = std::filesystem;

// In the snapshot, where being hidden keeps it from being taken for data.
constexpr std::string_view listing_name = ".plait-listing.json";
constexpr Index max_file_bytes = Index{1} << 44;

std::optional<HubName> hub_name_in(const fs::path& source) {
  if (source.is_absolute() || std::distance(source.begin(), source.end()) < 2) return std::nullopt;
  return HubName::parse((*source.begin() / *std::next(source.begin())).string());
}

fs::path part_in(const fs::path& source) {
  fs::path part;
  for (auto name = std::next(source.begin(), 2); name != source.end(); ++name) part /= *name;
  return part;
}

}  // namespace

Listing Listing::parse(std::string_view json, std::string_view source) {
  const Json info = parse_json(json, source);
  const auto has_text = [](const Json& object, const char* key) {
    return object.contains(key) && object[key].is_string();
  };
  if (!has_text(info, "sha") || !is_plain_name(info["sha"].get<std::string>()) ||
      !info.contains("siblings") || !info["siblings"].is_array()) {
    refuse("{}: has no commit and files, as the hub's answer would. Check HF_ENDPOINT.", source);
  }
  Listing listing{.commit = info["sha"]};
  for (const Json& file : info["siblings"]) {
    const std::string name = has_text(file, "rfilename") ? file["rfilename"] : "";
    const fs::path path = name;
    if (!path.has_filename() || path.is_absolute() || name.find('\0') != std::string::npos ||
        std::ranges::count(path, "..") > 0) {
      refuse("{}: lists {:.200}, which is no file within it.", source, json_text(file));
    }
    if (name.starts_with('.') || name.find("/.") != std::string::npos) continue;
    const Json size = file.value("size", Json());
    listing.bytes[path] =
        size.is_number_integer() ? std::clamp<Index>(size.get<Index>(), 0, max_file_bytes) : 0;
  }
  return listing;
}

bool HubDataSet::is_name(const fs::path& source) { return hub_name_in(source).has_value(); }

HubDataSet::HubDataSet(const fs::path& source, const Reporter& reporter)
    : reporter_(reporter),
      repository_(RepositoryKind::data_set, hub_name_in(source).value(), reporter),
      part_(part_in(source)) {
  try {
    fetch_listing();
  } catch (const RunError& error) {
    // Most often this is a mistyped folder on a machine without a network.
    refuse("{}: there is no such file or folder. {}", source.string(), error.what());
  }
  const fs::path file = repository_.cache().snapshot() / listing_name;
  listing_ = Listing::parse(read_text(file, max_json_bytes), file.string());
}

void HubDataSet::fetch_listing() {
  HubCache& cache = repository_.cache();
  const auto is_done = [&] { return cache.read_commit(), cache.has(listing_name); };
  if (is_done()) return;
  if (const std::optional<std::string> variable = hub_offline_variable()) {
    fail("{} is set, and the cache has no data set of that name.", *variable);
  }
  const auto ask = [&](const Progress& progress) {
    // Hugging Face's client may have begun a snapshot.
    const std::string& revision = cache.commit().empty() ? cache.revision() : cache.commit();
    const std::optional<Repository::Answer> answer = repository_.ask_api(
        fmt::format("datasets/{}/revision/{}?blobs=true", repository_.name(), revision), progress);
    if (!answer) fail("{} has no such data set either.", origin_of(hub_endpoint()));
    cache.start(Listing::parse(answer->body, repository_.name()).commit, listing_name,
                answer->body);
  };
  make_once(
      {.file = cache.reference(), .lock = cache.lock("commit"), .is_done = is_done, .make = ask},
      reporter_.progress);
}

std::vector<fs::path> HubDataSet::files() const {
  const std::string folder = (part_ / "").string();
  std::vector<fs::path> files;
  for (const auto& [file, bytes] : listing_.bytes) {
    if (file.string().starts_with(folder)) files.push_back(file);
  }
  return files;
}

std::vector<fs::path> HubDataSet::named_files() const {
  std::vector<fs::path> files;
  for (const auto& [file, bytes] : listing_.bytes) {
    if (file == part_ || fnmatch(part_.c_str(), file.c_str(), FNM_PATHNAME) == 0)
      files.push_back(file);
  }
  return files;
}

std::vector<fs::path> HubDataSet::fetch(const std::vector<fs::path>& files) {
  const HubCache& cache = repository_.cache();
  Index missing = 0;
  for (const fs::path& file : files) {
    if (cache.has(file.string())) continue;
    if (const std::optional<std::string> variable = hub_offline_variable()) {
      refuse("{0}: {1} is set while the cache lacks its {2}. Unset {1} to download it.",
             repository_.name(), *variable, file.string());
    }
    missing += listing_.bytes.at(file);
  }
  if (const auto room = static_cast<Index>(fs::space(cache.root()).available); missing > room) {
    refuse(
        "{}: has {} to download, but {} has room for {}. Name a part of it, or set HF_HOME to a "
        "larger disk.",
        repository_.name(), format_bytes(missing), cache.root().string(), format_bytes(room));
  }
  return mapped(files, [&](const fs::path& file) {
    if (!repository_.insist_on(file.string()))
      refuse("{}: lists {}, but the hub lacks it.", repository_.name(), file.string());
    return cache.snapshot() / file;
  });
}

}  // namespace plait
