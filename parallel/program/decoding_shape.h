#pragma once

namespace plait {

// The sizes that a decoding program is compiled for.
struct DecodingShape {
  int samples = 1;
  int prefill_tokens = 1;  // Per sample, in one run of Routine::prefill.
  int capacity = 1;        // Positions per sample. Every position that is fed must be below it.
};

}  // namespace plait
