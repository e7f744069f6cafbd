#pragma once

// NCCL's variables. A user sets them in the environment or in NCCL's own files, and those win.

#include <optional>
#include <string>

namespace plait::cuda {

// The value that NCCL will see: from the environment, from $NCCL_CONF_FILE or ~/.nccl.conf, or from
// /etc/nccl.conf.
std::optional<std::string> nccl_setting(const std::string& name);

// Sets the variables without which NCCL can hang in a CUDA graph, unless the user has set them.
void set_nccl_defaults();

// Whether this NCCL launches the transfers of different communicators in the order of the calls,
// whatever their streams. Versions are as ncclGetVersion gives them: 22600 is 2.26.0.
bool nccl_orders_launches(int version);

}  // namespace plait::cuda
