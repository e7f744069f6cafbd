#include "models/hugging_face/export.h"

#include <cmath>
#include <memory>

#include "core/error.h"
#include "core/graph/tracer.h"
#include "core/ops/adapted_matmul.h"
#include "data/tokenizer/tokenizer_class.h"
#include "data/weights/checkpoint.h"
#include "data/words.h"
#include "launcher/commands/all_commands.h"
#include "launcher/config/config.h"
#include "launcher/registry.h"
#include "launcher/run/notices.h"
#include "models/lora/base.h"
#include "models/lora/peft.h"
#include "models/side_files.h"
#include "models/starting_weights.h"
#include "models/text_ends.h"

namespace plait {
namespace {

struct Options {
  std::filesystem::path source;
  std::filesystem::path out;
  std::string as;
  std::string dtype;
  bool adapter = false;
  std::vector<std::string> overrides;
};

Config read_overrides(const std::vector<std::string>& overrides) {
  Config config = load_config("", overrides);
  for (const auto& [key, place] : config.places) {
    if (key != "model.qkv_groups" && key != "model.pretrained") {
      refuse("{} does not apply to export, which takes only model.qkv_groups and model.pretrained.",
             config.name(key));
    }
  }
  return config;
}

std::string exported_type(const std::string& type, const std::string& as) {
  if (as.empty() || as == type) return type;
  if (as != "gptj" || type != "codegen") {
    refuse("--as is {}, and the model is a {}. Only a codegen converts, to gptj.", as, type);
  }
  return as;
}

std::optional<DType> dtype_named(const std::string& name) {
  if (name.empty()) return std::nullopt;
  for (const DType type : {DType::f32, DType::bf16, DType::f16}) {
    if (lower_case(name) == name_of(type)) return type;
  }
  refuse("--dtype is {}. Use fp32, bf16 or fp16.", name);
}

// Values are rounded as they are written, but none may become infinite.
ParameterReader fitting(ParameterReader read, DType type) {
  if (type != DType::f16) return read;
  return [read = std::move(read)](const Parameter& parameter, const Region& region,
                                  std::span<float> out) {
    read(parameter, region, out);
    for (const float value : out) {
      if (!std::isfinite(value) || std::isfinite(f16_to_float(float_to_f16(value)))) continue;
      refuse("{} has the value {}, which is too large for fp16. Use --dtype bf16.", parameter.name,
             value);
    }
  };
}

AdapterWeights open_adapters(const AdaptedSource& source, const ModelType& family) {
  const ModelDescription& model = source.model->model;
  const Graph graph = trace(build_module(family, model.config)).graph;
  return open_adapters(*source.lora, family.hugging_face,
                       adapter_sites(family.hugging_face, graph.parameters,
                                     adaptable_weights(graph), model.qkv_groups));
}

// With any adapters merged in. Those sums need fp32.
StoredWeights open_merged_weights(const AdaptedSource& source, const ModelType& family,
                                  const std::vector<ModelType>& families) {
  const ModelConfig& config = source.model->model.config;
  const std::vector<Parameter> parameters = parameters_of(build_module(family, config));
  const std::uint64_t seed = source.lora ? source.lora->base.seed : 0;
  StoredWeights weights{.read = fresh_weights(seed)};
  // This refuses a checkpoint with weights that the family lacks, as a `replace` may have left.
  if (const std::optional<Pretrained> base = find_base(source, families, progress_printer())) {
    weights = open_starting_weights(*base, families, parameters, config.vocab, seed);
  }
  if (!source.lora) return weights;
  if (source.lora->base.hash) require_base(source, base_hash(parameters, weights.read));
  weights.read =
      merged(std::move(weights.read), open_adapters(source, family), source.lora->settings);
  for (const Parameter& parameter : parameters) weights.types[parameter.name] = DType::f32;
  return weights;
}

void export_adapter(const Options& options, const AdaptedSource& source, const ModelType& family) {
  if (!source.lora)
    refuse("--adapter is given, but {} has no adapters. Leave it out.", options.source.string());
  if (!options.as.empty()) refuse("--as does not go with --adapter. Leave one out.");
  const DType type = dtype_named(options.dtype).value_or(DType::f32);
  AdapterWeights weights = open_adapters(source, family);
  weights.read = fitting(std::move(weights.read), type);
  make_empty_folder(options.out);
  write_peft_folder(options.out, source.lora->settings, source.base,
                    family.objective == Objective::causal, weights, type);
  copy_side_files(side_files_in(source.model->folder), options.out);
  add_stop_tokens(options.out, source.model->model.tokens.trained_ends);
  fmt::print("Exported the adapters of {} to {}.\n", source.lora->folder.string(),
             options.out.string());
  if (source.base.empty() || find_checkpoint(source.base)) {
    warn("their base is no Hugging Face model. PEFT needs an export of it to load them onto.");
  }
}

int run(const Options& options, const std::vector<ModelType>& families) {
  const Config config = read_overrides(options.overrides);
  const std::optional<DType> dtype = dtype_named(options.dtype);
  const std::optional<std::string>& base = config.model.pretrained;
  const AdaptedSource adapted = find_adapted(
      base.value_or(options.source), base ? std::optional(options.source.string()) : std::nullopt,
      config.model.qkv_groups, families, HubFiles::model, progress_printer());
  const Pretrained& source = *adapted.model;
  ModelDescription model = source.model;
  if (!model.replaced_module.empty()) {
    refuse(
        "{} was trained with a schedule that replaces {:.200} by something that Transformers' {} "
        "does not compute, so an export would lose it. Use the run as model.pretrained, with that "
        "schedule.",
        source.folder.string(), model.replaced_module, model.config.type);
  }
  model.tokens = tokens_to_export(source);
  const ModelType& family = find_family(families, model.config.type);
  check_qkv_groups(config.model.qkv_groups, family, config.name("model.qkv_groups"));
  if (options.adapter) {
    export_adapter(options, adapted, family);
    return 0;
  }
  StoredWeights weights = open_merged_weights(adapted, family, families);
  fmt::print(stderr, "{}", weights.notes);
  if (dtype) {
    for (auto& [name, stored] : weights.types) stored = *dtype;
    weights.read = fitting(std::move(weights.read), *dtype);
  }

  model.config.type = exported_type(model.config.type, lower_case(options.as));
  export_model(model, weights, side_files_in(source.folder), families, options.out);
  if (const std::string read_as = tokenizer_class_in(options.out);
      read_as != tokenizer_class_in(source.folder)) {
    warn(fmt::format(
        "beside a {} model, Transformers and Plait run this tokenizer {}, which may split text in "
        "another way than its training did.",
        model.config.type,
        read_as.empty() ? "as its tokenizer.json is written" : "as a " + read_as));
  }
  fmt::print("Exported {} to {} as {}.\n", source.folder.string(), options.out.string(),
             model.config.type);
  return 0;
}

}  // namespace

Command export_command() {
  const auto options = std::make_shared<Options>();
  constexpr auto required = Flag::Need::required;
  return {
      .name = "export",
      .summary = "Write a model as a Hugging Face folder",
      .example = "plait export runs/my-run my-model",
      .flags = {{"SOURCE", &options->source,
                 "A run folder, a checkpoint, a Hugging Face folder or a hub name", required},
                {"OUT", &options->out, "A new or empty folder", required},
                {"OVERRIDE", &options->overrides,
                 "model.qkv_groups=N: how a CodeGen source's QKV weights are grouped. "
                 "model.pretrained=BASE: where the adapters' base is now"},
                {"--adapter", &options->adapter,
                 "Write a LoRA run's adapters for PEFT, and do not merge them"},
                {"--as", &options->as, "gptj: write a CodeGen model as a GPT-J"},
                {"--dtype", &options->dtype, "fp32, bf16 or fp16. By default each weight's own"}},
      .run = [options](const Context& context) {
        return run(*options, context.registry.families);
      }};
}

}  // namespace plait
