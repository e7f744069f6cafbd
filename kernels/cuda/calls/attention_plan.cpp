#include "kernels/cuda/calls/attention_plan.h"

#include <set>

#include <fmt/format.h>

#include "core/units.h"

namespace plait::cuda {
namespace {

constexpr Index tile = 128;
// Each slice of causal queries sees another number of keys, and so is compiled on its own.
constexpr Index most_query_slices = 64;

struct Sizes {
  explicit Sizes(const AttentionGraph& graph)
      : samples(graph.shapes.at(Role::q).sizes[0]),
        heads(graph.shapes.at(Role::q).sizes[1]),
        queries(graph.shapes.at(Role::q).sizes[2]),
        group(heads / graph.shapes.at(Role::k).sizes[1]) {}

  Index samples, heads, queries, group;
};

struct SliceSize {
  Index samples, heads, queries;
};

// From the whole downwards. Samples and heads are cut evenly, so that one graph serves all slices.
std::vector<SliceSize> slice_sizes(const Sizes& all) {
  std::vector<SliceSize> sizes;
  for (Index samples = all.samples; samples >= 1; --samples) {
    if (all.samples % samples == 0) sizes.push_back({samples, all.heads, all.queries});
  }
  for (Index heads = all.heads - 1; heads >= 1; --heads) {
    if (all.heads % heads == 0 && (heads % all.group == 0 || all.group % heads == 0)) {
      sizes.push_back({1, heads, all.queries});
    }
  }
  for (Index parts = 2; parts <= most_query_slices; parts *= 2) {
    const Index queries = round_up(divide_up(all.queries, parts), tile);
    if (queries < sizes.back().queries) sizes.push_back({1, 1, queries});
  }
  return sizes;
}

std::vector<AttentionSlice> cut(const Sizes& all, const SliceSize& size) {
  std::vector<AttentionSlice> slices;
  for (Index sample = 0; sample < all.samples; sample += size.samples) {
    for (Index head = 0; head < all.heads; head += size.heads) {
      for (Index query = 0; query < all.queries; query += size.queries) {
        slices.push_back({{sample, sample + size.samples},
                          {head, head + size.heads},
                          {query, std::min(query + size.queries, all.queries)}});
      }
    }
  }
  return slices;
}

// The slice's samples, heads and tokens in one tensor.
std::array<Range, 3> ranges_in(Role role, const AttentionGraph& whole,
                               const AttentionSlice& slice) {
  const bool of_keys =
      role == Role::k || role == Role::v || role == Role::k_gradient || role == Role::v_gradient;
  if (!of_keys) return {slice.samples, slice.heads, slice.queries};
  const Index group = Sizes(whole).group;
  return {slice.samples, Range{slice.heads.begin / group, divide_up(slice.heads.end, group)},
          keys_of(whole, slice)};
}

// A backward pass that follows from the forward tensors alone, and so is the same for both passes.
AttentionGraph canonical_backward(AttentionGraph graph) {
  graph.shapes[Role::out_gradient] = graph.shapes.at(Role::out);
  graph.shapes[Role::q_gradient] = graph.shapes.at(Role::q);
  graph.shapes[Role::k_gradient] = graph.shapes.at(Role::k);
  graph.shapes[Role::v_gradient] = graph.shapes.at(Role::v);
  return graph;
}

using Question = AttentionLibrary::Answer (AttentionLibrary::*)(const AttentionGraph&);

// Puts the question for each distinct graph of the slices.
AttentionPlan ask(AttentionLibrary& library, Question question, const AttentionGraph& whole,
                  std::vector<AttentionSlice> slices) {
  std::set<AttentionGraph> graphs;
  for (const AttentionSlice& slice : slices) graphs.insert(graph_of(whole, slice));
  AttentionPlan plan = {.slices = std::move(slices)};
  for (const AttentionGraph& graph : graphs) {
    AttentionLibrary::Answer answer = {.refusal = known_fault(graph, library.version())};
    if (answer.refusal.empty()) answer = (library.*question)(graph);
    if (!answer.refusal.empty()) return {.refusal = answer.refusal};
    plan.workspace_bytes = std::max(plan.workspace_bytes, answer.workspace_bytes);
  }
  return plan;
}

AttentionPlan within(Index most_workspace, AttentionPlan plan) {
  if (plan.workspace_bytes <= most_workspace) return plan;
  return {.refusal = fmt::format("it needs {} of workspace, and may have {}",
                                 format_bytes(plan.workspace_bytes), format_bytes(most_workspace))};
}

}  // namespace

AttentionPlan plan_attention(AttentionLibrary& library, const AttentionGraph& whole,
                             Index most_workspace) {
  const AttentionGraph deciding = whole.dropout > 0 ? canonical_backward(whole) : whole;
  const Sizes all(whole);
  AttentionPlan plan;
  for (const SliceSize& size : slice_sizes(all)) {
    plan = ask(library, &AttentionLibrary::inspect, deciding, cut(all, size));
    if (plan.workspace_bytes <= most_workspace) break;
  }
  plan = within(most_workspace, std::move(plan));
  if (!plan.refusal.empty() || deciding == whole) return plan;
  return within(most_workspace, ask(library, &AttentionLibrary::inspect, whole, plan.slices));
}

AttentionPlan build_attention(AttentionLibrary& library, const AttentionGraph& whole,
                              Index most_workspace) {
  AttentionPlan plan = plan_attention(library, whole, most_workspace);
  if (!plan.refusal.empty()) return plan;
  return within(most_workspace, ask(library, &AttentionLibrary::build, whole, plan.slices));
}

Range keys_of(const AttentionGraph& whole, const AttentionSlice& slice) {
  if (!whole.causal) return {0, whole.shapes.at(Role::k).sizes[2]};
  const Index first = whole.window == 0 ? 0 : slice.queries.begin - whole.window + 1;
  return {std::max<Index>(first, 0) / tile * tile, slice.queries.end};
}

bool shares_key_gradients(const AttentionGraph& whole, const AttentionSlice& slice) {
  const Sizes all(whole);
  return whole.backward() && (slice.heads.size() < all.group || slice.queries.size() < all.queries);
}

AttentionGraph graph_of(const AttentionGraph& whole, const AttentionSlice& slice) {
  AttentionGraph graph = whole;
  for (auto& [role, shape] : graph.shapes) {
    const auto [samples, heads, tokens] = ranges_in(role, whole, slice);
    const Index width = shape.sizes[3];
    shape.sizes = {samples.size(), heads.size(), tokens.size(), width};
    if (role == Role::statistics) {
      shape.strides = {heads.size() * tokens.size(), tokens.size(), 1, 1};
    } else if ((role == Role::k_gradient || role == Role::v_gradient) &&
               shares_key_gradients(whole, slice)) {
      shape.strides = {tokens.size() * 2 * width, width, 2 * width, 1};
    }
  }
  // A window that holds all the keys is none.
  if (graph.window >= keys_of(whole, slice).size()) graph.window = 0;
  return graph;
}

AttentionCall call_of(const AttentionCall& whole, const AttentionSlice& slice) {
  AttentionCall call = {graph_of(whole.graph, slice), whole.data};
  for (const auto& [role, shape] : whole.graph.shapes) {
    const auto [samples, heads, tokens] = ranges_in(role, whole.graph, slice);
    const Index offset = samples.begin * shape.strides[0] + heads.begin * shape.strides[1] +
                         tokens.begin * shape.strides[2];
    const DType type = role == Role::statistics ? DType::f32 : DType::bf16;
    call.data[role] = static_cast<std::byte*>(whole.data.at(role)) + offset * size_of(type);
  }
  return call;
}

std::string known_fault(int version) {
  // Older ones tell a graph's workspace only once it is compiled.
  if (version < 90200) return "Plait needs 9.2 or later";
  if (version == 91000 || version == 91001) {
    return "attention has known bugs in 9.10.0 and 9.10.1. Install 9.10.2 or later";
  }
  return {};
}

}  // namespace plait::cuda
