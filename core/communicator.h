#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/leaves.h"
#include "core/tensor.h"

namespace plait {

// One collective or point-to-point operation on contiguous tensors. Sums take fp32, bf16, fp64 and
// int64, and give every rank the same bits.
//
// A gather or scatter splits the rows of the whole tensor in whole `leaves`, so a rank's part may
// be short or have no rows. The part may be that very slice of the whole; otherwise they are apart.
//
// In an all-to-all both tensors have a row for each rank, and are apart. Row j of rank i's input
// becomes row i of rank j's output. A rank's own row need not be copied.
//
// A dispatch is an all-to-all whose sizes depend on the data. Its input is packed: it has a run of
// rows for each rank and leaf. Its output is whole, as a gather's, and each run arrives at the
// start of its leaf there. Other rows stay as they are. A combine goes the same way back.
struct Transfer {
  enum class Kind {
    all_reduce,
    reduce_scatter,
    all_gather,
    send,
    receive,
    all_to_all,
    dispatch,
    combine
  };

  // Of a dispatch or a combine. Both tables are int32 [ranks, 2 * leaves of a rank]: where runs
  // begin in a packed tensor, and then where they end. A communicator gets them in host memory.
  struct Runs {
    Tensor own;                // This rank's runs for each rank.
    Tensor of_peers;           // Each rank's runs for this one. Its own row is not read.
    double expected_rows = 0;  // For estimates: what even routing sends to one rank.
  };

  Kind kind = Kind::all_reduce;
  Tensor input;   // Null in a receive.
  Tensor output;  // Null in a send. In an all-reduce it may be `input`.
  int peer = -1;  // Of a send or receive. There are no tags: they match in order.
  // Of a gather: elements of the input that this rank reads where they are. They need not be copied
  // to its own output.
  Range read_in_place;
  Leaves leaves;
  Runs runs = {};

  bool is_routed() const { return kind == Kind::dispatch || kind == Kind::combine; }
  // What `rank` of so many `ranks` has of the whole tensor.
  Tensor part(const Tensor& whole, int ranks, int rank) const {
    return whole.slice_rows(leaves.shard_of(whole.rows, ranks, rank));
  }
  // Of a dispatch or a combine: calls visit(sent, received) for each leaf, with the rows that
  // `rank` sends to `peer`, and the place of those that it gets from there. Either may have none.
  template <class Visit>
  void for_each_run(int rank, int peer, const Visit& visit) const {
    const Index count = runs.own.columns / 2;
    const auto run_in = [&](const Tensor& table, Index leaf) {
      return Range{table.row<std::int32_t>(peer)[leaf],
                   table.row<std::int32_t>(peer)[count + leaf]};
    };
    for (Index leaf = 0; leaf < count; ++leaf) {
      const Range packed = run_in(runs.own, leaf);
      const Range placed =
          Range{0, (peer == rank ? packed : run_in(runs.of_peers, leaf)).size()}.shifted(
              leaves.start_of(peer * count + leaf));
      const bool leaves_packed = kind == Kind::dispatch;
      visit(input.slice_rows(leaves_packed ? packed : placed),
            output.slice_rows(leaves_packed ? placed : packed));
    }
  }
};

constexpr std::string_view name_of(Transfer::Kind kind) {
  constexpr std::string_view names[] = {"all-reduce", "reduce-scatter", "all-gather", "send",
                                        "receive",    "all-to-all",     "dispatch",   "combine"};
  return names[static_cast<int>(kind)];
}

// Names a transfer that has been started and not yet finished.
enum class Ticket : std::int32_t {};

// Moves a device's tensors among a group of ranks, who start their transfers in the same order.
class Communicator {
 public:
  virtual ~Communicator() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;

  // Called for each transfer of a program before it first runs: the place to allocate.
  virtual void prepare(const Transfer& /*transfer*/) {}
  // Begins once the work now on the device's compute stream is done, and overlaps with later work.
  virtual Ticket start(const Transfer& transfer) = 0;
  // Work put on the compute stream after this sees the output, and may overwrite the input.
  // Tickets may be finished in any order.
  virtual void finish(Ticket ticket) = 0;

  void run(const Transfer& transfer) { finish(start(transfer)); }
};

// A group of processes: a communicator for host memory, and the way to all others.
// Every wait has the job's deadline.
class ProcessGroup : public Communicator {
 public:
  // Collective. Ranks with equal `color` form a group, in their present order. `name` is for
  // messages: "tensor", "data".
  virtual std::unique_ptr<ProcessGroup> split(int color, std::string_view name) = 0;

  // Collective. Every rank's `bytes`, of any lengths, by rank.
  virtual std::vector<std::string> exchange(std::string_view bytes) = 0;

  // Advances the transfers of all groups, and counts as this rank's progress. Long work calls it
  // often, so that it is not taken for a hang.
  virtual void make_progress() = 0;

  // Waits, under the deadline, for something that depends on other ranks, such as a GPU stream.
  virtual void wait_until(const std::function<bool()>& done, std::string_view operation) = 0;
};

}  // namespace plait
