#pragma once

// Each step from a model to a program, as text for people.

#include <functional>
#include <string>

#include "core/graph/graph.h"
#include "core/graph/stage_code.h"

namespace plait {

// One line per node, with its placement.
std::string to_string(const Graph& graph);

// Says in which buffer a tensor lies, and where in it: "scratch+512".
using TensorNamer = std::function<std::string(const Tensor&)>;

// "matmul a[8x4] b[6x4] -> c[8x6]". An operand that is both read and written stands after "+>".
std::string to_string(const Kernel& kernel, const TensorNamer& name);
std::string to_string(const Transfer& transfer, const TensorNamer& name);

}  // namespace plait
