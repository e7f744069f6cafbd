#pragma once

// What kernels and transfers are estimated to cost on a machine.

#include "parallel/program/program.h"
#include "schedules/planning/machine.h"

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

}  // namespace plait
