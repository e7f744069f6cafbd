#pragma once

// What `data.seq_len: auto` comes to. The model may depend on the length, so it is settled first.

#include "launcher/config/config.h"
#include "launcher/registry.h"
#include "launcher/training/data_sets.h"

namespace plait {

// The config with its splits, and with that length if it leaves the length open: that of a run in
// `output`, or else 128, or under `records` packing what the longest record needs. A record beyond
// the model's positions is refused. For planning, which makes no samples, it also has the packing
// that prompts would get. It also has DataConfig::has_pairs, since the objective decides how
// records are read.
Config with_fitted_seq_len(Config config, DataUse use, const Registry& registry,
                           const Reporter& reporter);

}  // namespace plait
