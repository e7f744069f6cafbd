#pragma once

// From a config to the model that it means.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/communicator.h"
#include "core/lora.h"
#include "core/reporter.h"
#include "launcher/config/config.h"
#include "launcher/registry.h"
#include "models/description.h"
#include "models/lora/stored_lora.h"
#include "models/text_ends.h"

namespace plait {

class World;

// What a config says of its model.
struct ModelSpec {
  ModelRequest request;
  std::optional<std::string> adapter;  // `model.adapter`.
  LoraSettings lora;
  bool sets_lora_dropout = false;  // Otherwise stored adapters keep their own.
  std::optional<Objective> objective;
  std::function<ScheduleFunction(const Registry&, std::string_view model_type)> schedule;
  ScheduleOptions schedule_options;
  std::optional<std::string> tokenizer;  // `data.tokenizer`.
  TrainingTexts texts;
  int seq_len = 1;
  std::uint64_t seed = 0;  // Of fresh weights.
  KeyNamer name_key;
  bool allows_changed_model = false;  // `checkpoint.allow_changed_model`.
  bool needs_weights = true;  // Otherwise they are neither fetched nor opened, and stay fresh.
  // If set, loading is collective, and these ranks divide the reading of the adapters' base.
  ProcessGroup* ranks = nullptr;

  bool has_weights() const { return request.pretrained || adapter; }
};

ModelSpec model_spec(const Config& config);

struct Model {
  ModelConfig config;
  Module module;
  Objective objective = Objective::causal;  // `train.objective`, or else the family's own.
  ScheduleFunction schedule;
  Lora lora;
  AdapterWeights adapter_weights;  // Those of the adapters that it starts from.
  TrainedLora trained_lora;        // What checkpoints say of it, if there are adapters.
  // These four are as in a ScheduledModel.
  std::vector<Parameter> parameters;
  std::string replaced_module;
  bool is_causal = true;
  Index max_sequence = 0;
  ParameterReader weights;      // Fresh from `train.seed`, or pretrained.
  ParameterTypes narrow_types;  // Of the matrices that are stored in a 16-bit type.
  std::shared_ptr<const Tokenizer> tokenizer;
  SpecialTokens tokens;                 // The pretrained model's, else the tokenizer's.
  std::vector<TokenId> stop_tokens;     // Every id that ends a generated text.
  std::optional<TokenId> document_end;  // What `data.end_of_text` comes to.
  // Reads the files that go wherever the weights go, as an export is to have them.
  std::function<SideFiles()> read_side_files;
  std::filesystem::path tokenizer_folder;  // Where its chat template is, if it has one.

  bool has_adapters() const { return !lora.adapters.empty(); }
  Index parameter_count() const;
  // Those that one token uses: of the experts, only as many as it chooses.
  Index active_parameter_count() const;
  Index trained_parameter_count() const;
};

// Downloads what a hub name lacks and checks the weights' names and shapes, but reads no values,
// except to hash the base of adapters.
Model load_model(const ModelSpec& spec, const Registry& registry, const Reporter& reporter = {});
// Collective.
Model load_model(ModelSpec spec, const Registry& registry, World& world);

// Only the config, module and parameters, for planning. It needs no weights, and no tokenizer
// unless the vocabulary comes from that.
Model outline_model(const Config& config, const Registry& registry, const Reporter& reporter = {});

// For a command that does not train, where fresh weights are seldom meant.
void warn_if_untrained(const Config& config, const Reporter& reporter);

// What a checkpoint keeps of the model beside its weights.
ModelDescription description_of(const Model& model);

}  // namespace plait
