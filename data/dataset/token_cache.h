#pragma once

#include <filesystem>
#include <vector>

#include "data/dataset/corpus.h"
#include "data/dataset/token_file.h"

namespace plait {

// $PLAIT_CACHE, or else the XDG cache folder's plait/.
std::filesystem::path default_cache_folder();

// What any version of Plait has put there for its tokens: entries, their locks, and drafts.
std::vector<std::filesystem::path> cached_files(const std::filesystem::path& root);

// The tokens of a file of text or records, from the cache. They are put there first if anything
// that decides them is new or has changed, or if the cache's copy is damaged.
TokenFile open_through_cache(const std::filesystem::path& path, DataFormat format,
                             const CorpusOptions& options);

}  // namespace plait
