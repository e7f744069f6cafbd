#pragma once

#include <algorithm>
#include <array>
#include <initializer_list>
#include <string_view>

namespace plait {

// A direction along which the ranks of a job divide the work. The expert axis adds no ranks: it
// takes runs of the data and context ranks, whose number it divides.
enum Axis : int { data_axis, pipeline_axis, tensor_axis, context_axis, expert_axis };

constexpr std::array all_axes = {data_axis, pipeline_axis, tensor_axis, context_axis, expert_axis};

// A T for each axis, indexed by it.
template <class T>
using ByAxis = std::array<T, all_axes.size()>;

constexpr std::string_view name_of(Axis axis) {
  return ByAxis<std::string_view>{"data", "pipeline", "tensor", "context", "expert"}[axis];
}

// A transfer's group of ranks is an Axis, or this: the expert ranks with all their tensor ranks.
constexpr int expert_tensor_group = all_axes.size();

// How tokens reach the ranks of their experts. None changes more than rounding.
enum class Dispatch {
  gather,       // Each expert rank gets all its group's tokens.
  all_to_all,   // Each gets only those that chose one of its experts.
  gather_once,  // A gather in which each tensor rank gives its share, so a host gets each token
                // once.
};

// The ranks of a job as a grid.
struct Mesh {
  ByAxis<int> sizes{};

  // The axes that are left out have one rank.
  constexpr Mesh(std::initializer_list<int> first_sizes = {}) {
    std::fill(std::ranges::copy(first_sizes, sizes.begin()).out, sizes.end(), 1);
  }

  // How far apart neighbours along `axis` are. Those who talk the most are nearest, and so most
  // often on one host.
  constexpr int stride(Axis axis) const {
    if (axis == expert_axis) return sizes[tensor_axis];
    int stride = 1;
    for (const Axis nearer : {tensor_axis, context_axis, data_axis, pipeline_axis}) {
      if (nearer == axis) break;
      stride *= sizes[nearer];
    }
    return stride;
  }

  constexpr int ranks() const { return stride(pipeline_axis) * sizes[pipeline_axis]; }
};

// One rank's place in a mesh.
struct MeshRank {
  Mesh mesh;
  int rank = 0;

  constexpr int size(Axis axis) const { return mesh.sizes[axis]; }
  constexpr int index(Axis axis) const { return rank / mesh.stride(axis) % size(axis); }
  // Data and context ranks alike hold copies of the same weights, and train them on other tokens.
  constexpr int replicas() const { return size(data_axis) * size(context_axis); }
  constexpr int replica() const {
    return index(data_axis) * size(context_axis) + index(context_axis);
  }
  // The rank that differs from this one only in having `to` as its index along `axis`.
  constexpr MeshRank moved(Axis axis, int to) const {
    return {mesh, rank + (to - index(axis)) * mesh.stride(axis)};
  }
};

}  // namespace plait
