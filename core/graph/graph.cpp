#include "core/graph/graph.h"

#include <cctype>

namespace plait {

double training_flops_per_token(const Graph& graph, Index sequence) {
  double forward = 0;
  for (const Node& node : graph.nodes) forward += node.op->flops_per_token(sequence);
  return 3 * forward;
}

std::string block_of(const std::string& path) {
  for (auto dot = path.find('.'); dot != std::string::npos; dot = path.find('.', dot + 1)) {
    if (std::isdigit(static_cast<unsigned char>(path[dot + 1])) != 0) {
      return path.substr(0, path.find('.', dot + 1));
    }
  }
  return path.substr(0, path.find('.'));
}

}  // namespace plait
