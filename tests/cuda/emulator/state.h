#pragma once

// What the emulated hardware keeps for a block and for a thread.

#include <array>
#include <functional>
#include <map>
#include <vector>

#include "kernels/cuda/simt/hopper.h"

namespace plait::cuda::emulator {

// A barrier at which threads wait for each other.
struct Rendezvous {
  int arrived = 0;
  Index releases = 0;
};

// A copy that TMA has started.
struct BulkCopy {
  std::byte* to;
  int bytes;
  std::function<void()> land;
};

struct Mbarrier {
  int arrivals = 0;  // In each phase.
  int missing_arrivals = 0;
  Index missing_bytes = 0;
  std::uint32_t parity = 0;
  bool known_to_tma = false;
  std::vector<BulkCopy> copies;
};

struct Block {
  Index index = 0;
  std::byte* shared = nullptr;
  int unfinished_threads = 0;
  std::array<Rendezvous, 16> named_barriers;
  std::map<Index, Mbarrier> mbarriers;  // By their offset in shared memory.
};

struct PendingStore {
  std::byte* to;
  Words value;
};

// Sums that wgmmas are working on. Their registers hold NaN meanwhile.
struct BusySums {
  float* registers;
  float values[128];
  int products = 0;
};

// What a thread has started, and not yet waited for.
struct InFlight {
  std::vector<PendingStore> copies;  // Of cp.async.
  std::vector<PendingStore> unfenced_stores;
  std::vector<Mbarrier*> unfenced_barriers;
  bool may_start_wgmma = false;
  std::vector<Wgmma> wgmmas;  // The oldest first.
  std::vector<int> groups;    // How many of those each has.
  int uncommitted = 0;
  std::vector<BusySums> sums;
};

}  // namespace plait::cuda::emulator
