#pragma once

#include "core/graph/graph.h"

namespace plait {

// Adds to the loss `coefficient` times the mean, over samples and routers, of E Σ f P. Within one
// sample, f is an expert's share of the choices and P its mean probability. Even routing gives 1.
// It does nothing to a model without a router.
void add_balance_loss(Graph& graph, float coefficient);

// It too does nothing without a router.
void add_choice_log(Graph& graph, ChoiceLog log);

}  // namespace plait
