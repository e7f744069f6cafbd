#pragma once

#include <plait/model_type.h>
#include <plait/schedule.h>

namespace roberta {

// The row of the first position. Those before it, up to the padding id, belong to padding.
constexpr int first_position = 2;

plait::ModelType model_type();
void schedule(plait::Schedule& s, const plait::ScheduleOptions& options);
plait::HuggingFaceForm hugging_face_form();

}  // namespace roberta
