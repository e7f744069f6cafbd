#pragma once

#include "core/graph/graph.h"

namespace plait {

// Keeps whole logits, [tokens, vocabulary], from ever being made. Each node that scores logits is
// joined with the nodes that make them, back to the head's product, into one that runs them all for
// a few tokens at a time. If the graph has input::counted_tokens, it runs them for those alone.
//
// Where the scores go on, token by token, into means, those nodes join too, and each chunk does its
// backward pass at once. Otherwise the backward pass makes each chunk's logits again.
void run_logits_in_chunks(Graph& placed);

}  // namespace plait
