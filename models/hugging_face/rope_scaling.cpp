// Transformers 4 calls this object rope_scaling. Version 5 calls it rope_parameters, and moves
// rope_theta into it.

#include <string>

#include "data/json.h"
#include "plait/model_type.h"

namespace plait {
namespace {

void read_rope(const ConfigValue& scaling, ModelConfig& config) {
  const ConfigValue rope = scaling ? scaling : scaling.in_file("rope_parameters");
  if (!rope) return;
  Rotary& rotary = config.rotary;
  if (rope["rope_theta"]) rotary.theta = rope["rope_theta"].number();
  if (const ConfigValue part = rope["partial_rotary_factor"]; part && part.number() != 1) {
    part.refuse_as_not("1");
  }
  const ConfigValue type = rope[rope["rope_type"] ? "rope_type" : "type"];
  if (!type || type.text() == "default") return;
  if (type.text() != "llama3") type.refuse_as_not("default or llama3, the kinds that Plait has");
  rotary.factor = rope["factor"].number();
  rotary.low_frequency_factor = rope["low_freq_factor"].number();
  rotary.high_frequency_factor = rope["high_freq_factor"].number();
  rotary.original_positions = rope["original_max_position_embeddings"].count();
}

std::string write_rope(const ModelConfig& config) {
  const Rotary& rotary = config.rotary;
  if (rotary.factor == 1 && rotary.original_positions == Rotary().original_positions) return "null";
  const Json scaling = {{"rope_type", "llama3"},
                        {"factor", rotary.factor},
                        {"low_freq_factor", rotary.low_frequency_factor},
                        {"high_freq_factor", rotary.high_frequency_factor},
                        {"original_max_position_embeddings", rotary.original_positions}};
  return scaling.dump();
}

}  // namespace

ConfigKey rope_scaling_key() {
  return {.key = "rope_scaling", .field = "rope_factor", .read = read_rope, .write = write_rope};
}

}  // namespace plait
