#include "core/graph/placement.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/mapped.h"

namespace plait {

Index total_size(const Extents& extents) {
  Index size = 0;
  for (const Range& run : extents) size += run.size();
  return size;
}

std::vector<Extents> within(const std::vector<Extents>& by_rank, Range features) {
  std::vector<Extents> parts(by_rank.size());
  for (std::size_t rank = 0; rank < by_rank.size(); ++rank) {
    for (const Range run : by_rank[rank]) {
      const Range common = intersect(run, features);
      if (!common.empty()) parts[rank].push_back(common.shifted(-features.begin));
    }
  }
  return parts;
}

bool Placement::unbroken() const {
  return std::ranges::all_of(extents, [](const Extents& runs) { return runs.size() == 1; }) &&
         overlap().empty();
}

Extents Placement::own_runs(int rank) const {
  Extents runs = extents[rank];
  for (std::size_t run = 0; rank > 0 && run < runs.size(); ++run) {
    const Range shared = intersect(extents[rank - 1][run], runs[run]);
    if (!shared.empty()) runs[run].begin = shared.end;
  }
  return runs;
}

Range Placement::overlap() const {
  Range all;
  for (std::size_t rank = 1; rank < extents.size(); ++rank) {
    for (std::size_t run = 0; run < extents[rank].size(); ++run) {
      const Range shared = intersect(extents[rank - 1][run], extents[rank][run]);
      if (shared.empty()) continue;
      all = all.empty() ? shared
                        : Range{std::min(all.begin, shared.begin), std::max(all.end, shared.end)};
    }
  }
  return all;
}

std::vector<Region> Placement::regions(Index rows, Index columns, int rank) const {
  if (extents.empty()) return {{{0, rows}, {0, columns}}};
  return mapped(extents[rank], [&](Range run) {
    return is(Kind::rows) ? Region{run, {0, columns}} : Region{{0, rows}, run};
  });
}

std::string to_string(const Placement& placement) {
  using enum Placement::Kind;
  if (placement.is(replicated)) return "replicated";
  if (placement.is(partial)) return "a partial sum";
  if (placement.is(tokens)) return "split by tokens";
  if (placement.is(heads)) return "whole samples of some heads";
  return fmt::format("split by {} ({})", placement.is(rows) ? "rows" : "columns",
                     fmt::join(mapped(placement.extents, total_size), ", "));
}

std::vector<Range> split_by_grain(Index size, int ranks, Index grain, Index leaf) {
  const bool has_enough = size / grain >= ranks;
  const Index count = has_enough ? size / grain : divide_up(size, leaf);
  const Index unit = has_enough ? grain : leaf;
  std::vector<Range> shards(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    const Range units = shard_of(count, ranks, rank);
    shards[rank] = {units.begin * unit, units.end * unit};
  }
  shards.back().end = size;
  return shards;
}

bool are_valid(const Heads& heads) {
  return heads.queries > 0 && heads.size > 0 && heads.value_size >= 0 && heads.key_values >= 0 &&
         (heads.key_values == 0 || heads.queries % heads.key_values == 0);
}

HeadColumns qkv_columns(const Heads& heads) {
  if (heads.key_values == 0) return {{heads.size}};
  const int group = heads.queries / heads.key_values;
  const int value_size = heads.value_size > 0 ? heads.value_size : heads.size;
  return {{heads.size}, {heads.size, group}, {value_size, group}};
}

HeadColumns ungrouped(HeadColumns columns) {
  for (HeadRun& run : columns) run.group = 1;
  return columns;
}

Extents columns_of(const HeadColumns& columns, Range heads, Range among) {
  Extents extents;
  Index start = 0;
  for (const HeadRun& run : columns) {
    const auto features = [&](Range of) {
      return Range{of.begin / run.group * run.size, divide_up(of.end, run.group) * run.size};
    };
    extents.push_back(features(heads).shifted(start - features(among).begin));
    start += features(among).size();
  }
  return extents;
}

std::vector<Extents> split_by_heads(const HeadColumns& columns, int heads, int ranks) {
  return tabulated(ranks, [&](int rank) {
    return columns_of(columns, shard_of(heads, ranks, rank), {0, heads});
  });
}

std::vector<Extents> split_by_heads(const Heads& heads, int ranks) {
  return split_by_heads(qkv_columns(heads), heads.queries, ranks);
}

}  // namespace plait
