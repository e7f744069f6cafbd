#pragma once

#include "plait/model.h"

namespace plait {

// As `sum_by_record`, with a row for each sample. `by_token` takes these too.
Value sum_by_sample(Value x);

}  // namespace plait
