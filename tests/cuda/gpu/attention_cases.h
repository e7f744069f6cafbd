#pragma once

// Attention in bf16, with its operands packed as in training.

#include <vector>

#include "kernels/check/check.h"

namespace plait::testing {

// The forward and the backward pass. Dropout has the `global` masks.
std::vector<KernelCase> packed_attention_cases(const char* name, const kernel::HeadLayout& layout,
                                               const kernel::Visibility& visibility = {},
                                               float dropout = 0);

// Checks dropout whose masks a library draws, and which therefore has no reference: the share that
// is kept, that heads, samples and steps differ, and that both passes have the same masks.
// The head size must be at least the length.
void expect_sound_dropout(Device& device, const kernel::HeadLayout& layout);

// For lengths at which the reference would take hours: the gradients of one fixed problem, of two
// heads that share their keys, and a comparison of two results for it.
std::vector<float> attention_gradients(Device& device, int tokens);
void expect_same_gradients(const std::vector<float>& got, const std::vector<float>& wanted);

}  // namespace plait::testing
