#pragma once

// Rewrites of a whole graph. Each is in the file of the operations that it adds, and
// schedules/compile.cpp has their order.

#include <string>
#include <vector>

#include "core/graph/tracer.h"
#include "core/lora.h"

namespace plait {

// The weights that can take an adapter: stacks of experts, and those that one Linear uses and
// nothing else does.
std::vector<std::string> adaptable_weights(const Graph& graph);

// Freezes the model's parameters in a traced graph, and gives its Linears their adapters. The nodes
// keep their places.
void attach_adapters(Graph& graph, const Lora& lora);

// The part of that which is for stacks of experts.
void attach_expert_adapters(Graph& graph, const Lora& lora);

// Has checkpoints save the `own_weights`, and unfreezes those that are trained. Each use of a table
// with `added_rows` gets their parameter, [added ids, features], as its last input.
void attach_own_weights(Graph& graph, const Lora& lora);

// Makes a graph that is not yet placed show the host each value that enters or leaves a module, and
// its gradient. The logits are left out, since they would then have to exist whole.
void attach_probes(Graph& graph, const std::vector<ModuleCall>& calls);

// What routers do with input::choices, which has a feature for each expert of each router. It lets
// `parity` settle near ties in one run as another run did.
enum class ChoiceLog {
  none,
  record,  // They write 1 for each chosen expert, and else 0.
  follow,  // They take the top k by probability * (1 + input), so a marked one wins a near tie.
};

// It does nothing to a graph without a router.
void attach_choice_log(Graph& graph, ChoiceLog log);

// In a placed graph, makes one node of each QkNorm and the rotary embedding that follows it, unless
// a schedule or a probe has come between them. The results keep their bits.
void fuse_qk_norms(Graph& graph);

// In a placed graph for decoding, gives one KV cache to the nodes that attend to the same keys and
// values. Where those are made from a latent, as in DeepSeek-V3, only the latent is cached.
void shrink_kv_caches(Graph& placed, const Lora& lora);

// In a placed graph, lets each pair's rejected answer see the prompt before the chosen one.
void share_prompts(Graph& placed);

// What an evaluation leaves in input::scores, for the host to add up by record.
enum class Scores {
  none,
  metrics,     // Each term of each metric that a validation has, under the metric's name.
  references,  // What the objective gives to `under_reference`.
};

void attach_scores(Graph& graph, Scores scores);

// How many of its first inputs are logits, of which it gives at most a few numbers for each token.
int logits_scored(const Op& op);

// Where log-probabilities only feed the cross-entropy, and perhaps the z-loss, their gradient is
// known before they are. One kernel then does both passes, and reads the logits once.
void fuse_cross_entropy(Graph& placed);

// Keeps whole logits, [tokens, vocabulary], from ever being made. The nodes that score a head's
// logits are joined with those that make them, back to the product, into one that runs them all for
// a few tokens at a time. If the graph has input::counted_tokens, it runs them for those alone.
//
// Where the scores go on, token by token, into means, those nodes join too, and each chunk does its
// backward pass at once. Otherwise the backward pass makes each chunk's logits again.
void run_logits_in_chunks(Graph& placed);

}  // namespace plait
