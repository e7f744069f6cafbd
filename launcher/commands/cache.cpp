#include <memory>

#include "core/error.h"
#include "core/units.h"
#include "data/dataset/token_cache.h"
#include "launcher/commands/command.h"

namespace plait {
namespace {

namespace fs = std::filesystem;

int run(bool clears) {
  const fs::path root = default_cache_folder();
  Index entries = 0;
  Index bytes = 0;
  for (const fs::path& file : cached_files(root)) {
    entries += file.extension() == ".tokens" ? 1 : 0;
    bytes += stamp_of(file).value_or(FileStamp()).size;
    std::error_code error;
    if (clears) fs::remove(file, error);
    if (error) fail("{}: cannot be removed: {}.", file.string(), error.message());
  }
  fmt::print("{} the tokens of {}, {}, {} {}\n", clears ? "Removed" : "The cache holds",
             counted(entries, "file"), format_bytes(bytes), clears ? "from" : "in", root.string());
  return 0;
}

}  // namespace

Command cache_command() {
  const auto clears = std::make_shared<bool>();
  return {.name = "cache",
          .summary = "Show or clear the token cache",
          .example = "plait cache --clear",
          .flags = {{"--clear", clears.get(), "Remove every tokenized file"}},
          .run = [clears](const Context& /*context*/) { return run(*clears); }};
}

}  // namespace plait
