#pragma once

// Where two experts are all but tied, one rounding sends a token to the other, and two sound runs
// then differ by far more than a rounding. So the baseline settles near ties as the run did. A
// choice of the run's that is no near tie is not followed, and shows as a fault.

#include <vector>

#include "parallel/runtime/trainer.h"

namespace plait {

// One step's choices. Each is a token's place in the global batch, times the number of all routers'
// experts, plus its expert's place among those.
using Choices = std::vector<Index>;

// This rank's part of the last step's. The program must have a ChoiceLog, or no router.
Choices read_choices(const Trainer& trainer, Index sequence);
// Collective. All ranks' parts.
Choices gather_choices(const Choices& own, ProcessGroup& world);
// Has the next step follow them, unless another expert's probability is `margin` times larger.
void follow_choices(const Trainer& trainer, Index sequence, const Choices& choices, float margin);

}  // namespace plait
