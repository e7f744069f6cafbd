#pragma once

// Kernels that are compiled once, not for each instruction set: copies, embeddings, masks, random
// draws and the routing of experts.

#include "core/kernel.h"
#include "kernels/cpu/team.h"

namespace plait::cpu {

void move(const kernel::Zero& k, const Team& team);
void move(const kernel::Copy& k, const Team& team);
void move(const kernel::Embed& k, const Team& team);
void move(const kernel::EmbedBackward& k, const Team& team);
void move(const kernel::RoundTotals& k, const Team& team);
void move(const kernel::StoreCache& k, const Team& team);
void move(const kernel::BuildMask& k, const Team& team);
void move(const kernel::DrawDropout& k, const Team& team);
void move(const kernel::DrawWeights& k, const Team& team);
void move(const kernel::ChooseExperts& k, const Team& team);
void move(const kernel::ChooseExpertsBackward& k, const Team& team);
void move(const kernel::CompareLoads& k, const Team& team);
void move(const kernel::RouteTokens& k, const Team& team);
void move(const kernel::GatherRouted& k, const Team& team);

template <class K>
concept Move = requires(const K& k, const Team& team) { move(k, team); };

bool is_move(const Kernel& kernel);
void launch_move(const Kernel& kernel, const Team& team);

}  // namespace plait::cpu
