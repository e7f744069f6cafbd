#pragma once

#include <map>
#include <string>
#include <vector>

#include "schedules/passes/apply.h"

namespace plait {

std::vector<ValueId> parameters_used_by(const Graph& graph, const ModuleCall& call);

// Applies the primitive `shard` to a traced graph.
class Sharder {
 public:
  explicit Sharder(Graph& graph);

  void shard(const Rule& rule, const ModuleCall& call, std::vector<ValuePlan>& plans);
  // Refuses more tensor ranks than there is to split. It waits for all the rules, so that it names
  // a size that suits them all.
  void require_enough_to_split() const;

 private:
  int tensor_ranks() const { return graph_.mesh.sizes[tensor_axis]; }

  void shard_attention(const ModuleCall& call, Index grain);
  void shard_experts(const ModuleCall& call, const Rule::Shard& shard);
  void place_experts(ValueId id, const std::string& path);
  void shard_parameter(ValueId id, const Rule::Shard& shard, const std::string& path);
  Index leaf_of(ValueId id, Split split, const std::string& path) const;
  std::vector<Extents> by_grain(const Parameter& parameter, const Rule::Shard& shard, Index leaf,
                                const std::string& path);
  void require_enough(Index count, std::string_view what, const std::string& path);

  Graph& graph_;
  std::vector<Index> head_sizes_;         // As `input_head_sizes` gives them.
  std::map<Index, std::string> too_few_;  // Refusals, by the most tensor ranks that they allow.
  const Rule* rule_ = nullptr;
};

}  // namespace plait
