#pragma once

#include "core/graph/graph.h"

namespace plait {

// What routers do with input::choices, which has a feature for each expert of each router. It lets
// `parity` settle near ties in one run as another run did.
enum class ChoiceLog {
  none,
  record,  // They write 1 for each chosen expert, and else 0.
  follow,  // They rank the experts by probability * (1 + the input), so a marked one wins a near
           // tie.
};

// It does nothing to a graph without a router.
void attach_choice_log(Graph& graph, ChoiceLog log);

}  // namespace plait
