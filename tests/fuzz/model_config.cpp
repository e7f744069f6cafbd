// A Hugging Face config.json. A checkpoint and an export must both give its model back.
// Also builds: models/*.cpp models/families/*.cpp models/hugging_face/*.cpp
// Also builds: models/lora/*.cpp

#include <stdexcept>

#include "models/description.h"
#include "models/fields.h"
#include "models/hugging_face/config.h"
#include "tests/fuzz/fuzz.h"

namespace plait::testing {
namespace {

void read_config(std::string_view input, const ScratchFolder& /*folder*/) {
  static const std::vector<ModelType> families = built_in_families();
  const ModelDescription model = parse_hugging_face_config(std::string(input), "a.json", families);
  try {
    find_family(families, model.config.type).build(model.config);
  } catch (const std::invalid_argument&) {
    return;  // This is how a family refuses a config.
  }
  try {
    const ModelDescription saved =
        parse_checkpoint_json(checkpoint_json(model), "b.json", families);
    if (first_difference(model.config, saved.config)) fail("a checkpoint changes the model");
    if (model.config.hidden % model.config.heads == 0) {
      hugging_face_config(model, DType::f32, {}, families);
    }
  } catch (const InputError& error) {
    fail("a model that was read cannot be written: {}", error.what());
  }
}

}  // namespace
}  // namespace plait::testing

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  return plait::testing::fuzz(data, size, plait::testing::read_config);
}
