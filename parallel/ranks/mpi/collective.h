#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "core/communicator.h"
#include "parallel/ranks/mpi/messages.h"

namespace plait {

// Runs a group's collectives, one at a time, on point-to-point messages.
//
// In a reduce-scatter each rank fetches its part from all others, a cache-sized chunk at a time,
// and adds the chunks in rank order. In an all-gather each rank sends its part to all others. An
// all-reduce is one after the other. Unlike MPI's non-blocking collectives this allocates nothing,
// adds bf16, and gives bits that depend on neither sizes nor the MPI library.
class Collective {
 public:
  // `members` are ranks of the world, and `rank` is a position among them.
  Collective(std::vector<int> members, int rank, int lane);

  void prepare(const Transfer& transfer);
  void begin(const Transfer& transfer, std::uint64_t purpose);
  // Returns whether anything happened.
  bool advance();

  bool done() const { return phase_ == Phase::done; }
  int awaited() const { return (receives_.done() ? sends_ : receives_).awaited(); }

 private:
  enum class Phase { scatter, drain, gather, done };

  int size() const { return static_cast<int>(members_.size()); }
  bool sums_everywhere() const;
  std::span<std::byte> part(const Tensor& whole, int rank) const;
  std::span<std::byte> own_sum() const;
  std::span<std::byte> next_chunk() const;
  std::byte* inbox(int rank);

  void scatter();
  void fetch_chunk();
  void add_chunk();
  void gather(std::span<const std::byte> own);
  void swap_parts(const auto& bytes_for);
  void swap_runs();
  bool step();

  std::vector<int> members_;
  int rank_;
  int lane_;

  Transfer transfer_;
  std::uint64_t purpose_ = 0;
  Phase phase_ = Phase::done;
  std::size_t summed_bytes_ = 0;
  Messages sends_;
  Messages receives_;
  std::vector<std::byte> inboxes_;  // A chunk from each other rank.
  std::vector<const std::byte*> terms_;
};

inline std::span<std::byte> bytes_of(const Tensor& tensor) {
  return {tensor.data<std::byte>(), static_cast<std::size_t>(tensor.size() * size_of(tensor.type))};
}

}  // namespace plait
