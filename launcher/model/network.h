#pragma once

// A module with its schedule, its adapters and the weights that it starts from.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/communicator.h"
#include "launcher/config/config.h"
#include "launcher/model/vocabulary.h"
#include "launcher/registry.h"
#include "schedules/compile.h"

namespace plait {

// Left empty, it asks for the origin's network as it is.
struct NetworkSpec {
  ModelRequest request;
  LoraSettings lora;
  std::optional<std::string> objective;  // Default: what the next three imply, or the family's.
  bool has_pairs = false;
  DpoConfig dpo;
  DistillConfig distill;
  Yaml schedule;
  std::vector<std::string> frozen;  // Patterns of paths.
  ScheduleOptions schedule_options;
  int seq_len = 1;
  std::uint64_t seed = 0;  // Of fresh weights.
  bool allows_changed_model = false;
  KeyPlaces keys;
};

struct Network : ScheduledModel {
  ModelConfig config;
  Module module;
  Objective objective = Objective::causal;
  ScheduleFunction schedule;
  Lora lora;
  std::optional<Teacher> teacher;
  TrainedLora trained_lora;   // What checkpoints say of the adapters, if there are any.
  ParameterReader weights;    // Fresh or pretrained, and the teacher's.
  ParameterTypes half_types;  // Of the matrices that are stored in a 16-bit type.

  bool has_adapters() const { return !lora.adapters.empty(); }
  // No weight belongs to a position.
  bool takes_any_length() const { return max_sequence == 0; }
  Index parameter_count() const;
  // Those that one token uses: of the experts, only as many as it chooses.
  Index active_parameter_count() const;
  Index trained_parameter_count() const;
};

// Checks the weights' names and shapes, but reads no values, except to hash the base of adapters.
// With `ranks` it is collective, and they divide that reading.
Network load_network(const NetworkSpec& spec, const ModelOrigin& origin,
                     const Vocabulary& vocabulary, const Registry& registry,
                     const Reporter& reporter = {}, ProcessGroup* ranks = nullptr);

// The same without weights, which need not be at hand. Then `half_types` is as the config says.
Network outline_network(const NetworkSpec& spec, const ModelOrigin& origin,
                        const Vocabulary& vocabulary, const Registry& registry);

}  // namespace plait
