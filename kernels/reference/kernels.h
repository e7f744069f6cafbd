#pragma once

#include "core/kernel.h"
#include "core/random.h"
#include "kernels/reference/elements.h"

namespace plait::reference {

// dense.cpp
void run(const kernel::Zero& k);
void run(const kernel::Copy& k);
void run(const kernel::Matmul& k);
void run(const kernel::ColumnSum& k);
void run(const kernel::Sum& k);
void run(const kernel::Multiply& k);
void run(const kernel::Normalize& k);
void run(const kernel::NormalizeBackward& k);
void run(const kernel::Activate& k);
void run(const kernel::ActivateBackward& k);
void run(const kernel::RowSoftmax& k);
void run(const kernel::RowSoftmaxBackward& k);
void run(const kernel::Rotate& k);
void run(const kernel::Embed& k);
void run(const kernel::EmbedBackward& k);

// attention.cpp
void run(const kernel::DrawDropout& k);
void run(const kernel::FlashAttention& k);
void run(const kernel::FlashAttentionBackward& k);
void run(const kernel::HeadProduct& k);
void run(const kernel::Softmax& k);
void run(const kernel::SoftmaxBackward& k);
void run(const kernel::BuildMask& k);
void run(const kernel::StoreCache& k);

// training.cpp
void run(const kernel::LossStatistics& k);
void run(const kernel::Loss& k);
void run(const kernel::WeightedSum& k);
void run(const kernel::SquareSum& k);
void run(const kernel::AdamW& k);

void run(const kernel::Fused auto& k) {
  for_each_part(k, [](const auto& part) { run(part); });
}

inline std::uint64_t step_key(const kernel::DropoutMask& mask) {
  return mix(mask.site, id_at(mask.origin, 0));
}

inline Index first_sample(const kernel::DropoutMask& mask) { return id_at(mask.origin, 1); }

// What dropout multiplies by, for an element that drew these 16 bits.
inline double dropout_factor(const kernel::DropoutMask& mask, std::uint32_t bits) {
  return bits >= dropout_threshold(mask.probability) ? 1 / (1.0 - mask.probability) : 0;
}

}  // namespace plait::reference
