#pragma once

// What kernels and transfers are estimated to cost on a machine.

#include "parallel/program/program.h"
#include "schedules/planning/machine.h"

namespace plait {

double kernel_seconds(const Kernel& kernel, const Machine& machine);

// What one rank of a group sends in a transfer, if a collective goes round a ring.
double sent_bytes(const Transfer& transfer, int group_size);

// The way from a rank to the others of a group whose members lie `stride` ranks apart.
class Route {
 public:
  Route(const Machine& machine, int job_ranks, int stride, int size);

  bool crosses_hosts() const { return crosses_hosts_; }
  double seconds(const Transfer& transfer) const;

 private:
  const Machine& machine_;
  int size_;
  int members_per_host_;
  bool crosses_hosts_;
};

// The route within one of Program::groups, which has `size` ranks.
Route route_along(int group, int size, const Layout& layout, const Machine& machine);

}  // namespace plait
