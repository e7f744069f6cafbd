#pragma once

// Format 1 lists every rank's pieces in checkpoint.json itself, and leaves their offsets to the
// headers of the safetensors files. It is read, and no longer written.

#include "data/weights/checkpoint_index.h"

namespace plait {

// Fills in the index's tensors, side files and table.
void read_format_1_tensors(const JsonField& root, CheckpointIndex& index);

}  // namespace plait
