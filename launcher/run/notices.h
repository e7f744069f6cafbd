#pragma once

// What a job says on standard error. Saying it never throws, even if nobody is listening.

#include <string_view>

#include "data/progress.h"
#include "parallel/ranks/world.h"
#include "plait/schedule.h"

namespace plait {

// Only the first rank speaks. Ends the line if need be, and prints nothing for an empty one.
void tell_user(const World& world, std::string_view line);

// From whichever rank calls it.
void warn(std::string_view sentence);

// Reports long work now and then, and keeps every rank from seeming to hang.
Progress progress_reporter(World& world);

void warn_of_shared_seeds(DropoutSeeds seeds, const World& world);

}  // namespace plait
