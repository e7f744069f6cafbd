#pragma once

#include <string>
#include <vector>

#include "core/range.h"
#include "plait/model.h"

namespace plait {

// The runs of one dimension that a rank holds, side by side in this order.
using Extents = std::vector<Range>;

Index total_size(const Extents& extents);

// The runs of each rank that lie within `features`, counted from its start.
std::vector<Extents> within(const std::vector<Extents>& by_rank, Range features);

// How the ranks along one axis hold a value.
struct Placement {
  enum class Kind {
    replicated,  // Each has all of it.
    partial,     // It is the sum of what they have.
    tokens,      // An activation's rows are divided among them.
    rows,        // A parameter's rows are split by `extents`.
    columns,     // Its columns are split by `extents`.
    heads,       // Among context ranks: each has whole samples of some of an activation's heads.
  };

  Kind kind = Kind::replicated;
  std::vector<Extents> extents;  // By rank. They overlap where ranks share a key-value head.

  static Placement replicated() { return {}; }
  static Placement partial() { return {Kind::partial}; }
  static Placement tokens() { return {Kind::tokens}; }
  static Placement rows(std::vector<Extents> extents) { return {Kind::rows, std::move(extents)}; }
  static Placement columns(std::vector<Extents> extents) {
    return {Kind::columns, std::move(extents)};
  }

  bool is(Kind other) const { return kind == other; }
  bool operator==(const Placement&) const = default;

  // Whether each rank holds a single run, which no other shares.
  bool unbroken() const;
  // The smallest range that covers every index that several ranks hold.
  Range overlap() const;
  // What no lower rank shares of each of a rank's runs. Over all ranks, that is each index once.
  Extents own_runs(int rank) const;
  // The part of a parameter that `rank` holds, in the order in which it stores it.
  std::vector<Region> regions(Index rows, Index columns, int rank) const;
};

std::string to_string(const Placement& placement);

// Divides `size` features in whole grains: spare grains go to the lowest ranks, and the remainder
// to the last. With fewer grains than ranks, it divides them in single leaves.
std::vector<Range> split_by_grain(Index size, int ranks, Index grain, Index leaf = 1);

// A run of columns that is made of heads of `size` features. Heads are counted as attention's query
// heads are, and each `group` of adjacent ones shares a head of this run, as in GQA.
struct HeadRun {
  Index size = 0;
  Index group = 1;

  bool operator==(const HeadRun&) const = default;
};

// A value's runs, side by side.
using HeadColumns = std::vector<HeadRun>;

// The values of an operation whose heads need nothing of each other.
struct HeadShapes {
  int heads = 0;
  std::vector<HeadColumns> inputs;
  HeadColumns output;
};

bool are_valid(const Heads& heads);
// A QkvProjection's output: the queries, and then the keys and the values if it has those.
HeadColumns qkv_columns(const Heads& heads);
// The same runs, with no head shared.
HeadColumns ungrouped(HeadColumns columns);
// What `heads` need of each run, in a matrix that has just what the heads `among` need.
Extents columns_of(const HeadColumns& columns, Range heads, Range among);

// Each rank's columns, when `heads` are divided evenly.
std::vector<Extents> split_by_heads(const HeadColumns& columns, int heads, int ranks);
std::vector<Extents> split_by_heads(const Heads& heads, int ranks);

}  // namespace plait
