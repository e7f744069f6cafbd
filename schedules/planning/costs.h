#pragma once

// What kernels and transfers are estimated to cost on a machine.

#include "parallel/program/program.h"
#include "schedules/compile.h"

namespace plait {

double kernel_seconds(const Kernel& kernel, const Machine& machine);

// What one rank of a group sends in a transfer, if a collective goes round a ring.
double sent_bytes(const Transfer& transfer, int group_size);

// The way from a rank to the others of one of Program::groups, which has `size` ranks.
class Route {
 public:
  Route(int group, int size, const Layout& layout, const Machine& machine);

  bool crosses_hosts() const { return crosses_hosts_; }
  double seconds(const Transfer& transfer) const;

 private:
  const Machine& machine_;
  int size_;
  int members_per_host_;
  bool crosses_hosts_;
};

// The fastest way that the workload allows for tokens to reach their experts, and the time of one
// dispatch in each of the graph's sparse blocks together.
std::pair<Dispatch, double> fastest_dispatch(const Graph& graph, const Workload& workload);

}  // namespace plait
