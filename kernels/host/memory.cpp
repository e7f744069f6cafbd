#include "kernels/host/memory.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <limits>
#include <optional>
#include <string>

#include <sys/mman.h>

#include "core/device.h"
#include "core/environment.h"
#include "core/error.h"

namespace plait {
namespace {

namespace fs = std::filesystem;

constexpr Index kibibyte = 1024;
constexpr Index huge_page = 2 << 20;
constexpr Index unlimited = std::numeric_limits<Index>::max();

// The number after the word `key` in one of the kernel's files, or the first if there is no key.
// These files report no size, so they are read as streams.
std::optional<Index> read_number(const fs::path& path, std::string_view key = {}) {
  std::ifstream file(path);
  std::string word;
  while (word != key && file >> word) {
  }
  Index number = 0;
  return file >> number ? std::optional(number) : std::nullopt;
}

// What a version of cgroups calls its files.
struct GroupFiles {
  const char* limit;
  const char* usage;
  const char* caches[2];  // Entries of memory.stat that count as used, but are given up on demand.
};
constexpr GroupFiles version_1 = {
    "memory.limit_in_bytes", "memory.usage_in_bytes", {"total_inactive_file", "total_active_file"}};
constexpr GroupFiles version_2 = {"memory.max", "memory.current", {"inactive_file", "active_file"}};

Index room_in_group(const fs::path& folder, const GroupFiles& files) {
  const std::optional<Index> limit = read_number(folder / files.limit);
  if (!limit) return unlimited;
  Index used = read_number(folder / files.usage).value_or(0);
  for (const char* cache : files.caches) {
    used -= read_number(folder / "memory.stat", cache).value_or(0);
  }
  return *limit - std::clamp<Index>(used, 0, *limit);
}

}  // namespace

std::shared_ptr<void> allocate_aligned(Index bytes) {
  const Index alignment = bytes >= huge_page ? huge_page : Device::alignment;
  void* memory = nullptr;
  if (posix_memalign(&memory, alignment, std::max<Index>(bytes, 1)) != 0) {
    fail("not enough memory: the system refused {} bytes.", bytes);
  }
  // Only advice: without huge pages the memory works just the same.
  if (alignment == huge_page) madvise(memory, bytes / huge_page * huge_page, MADV_HUGEPAGE);
  return {memory, std::free};
}

Index available_host_memory(const fs::path& root) {
  const std::optional<Index> free = read_number(root / "proc/meminfo", "MemAvailable:");
  Index available = free ? *free * kibibyte : unlimited;
  for (const fs::path& group : cgroup_folders(root)) {
    available =
        std::min({available, room_in_group(group, version_1), room_in_group(group, version_2)});
  }
  return available;
}

// getrusage would also count the process that started this one.
Index peak_resident_memory() {
  return read_number("/proc/self/status", "VmHWM:").value_or(0) * kibibyte;
}

}  // namespace plait
