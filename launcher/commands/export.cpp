#include "models/hugging_face/export.h"

#include <cmath>
#include <memory>

#include "core/error.h"
#include "data/tokenizer/tokenizer_class.h"
#include "data/words.h"
#include "launcher/commands/all_commands.h"
#include "launcher/config/config.h"
#include "launcher/registry.h"
#include "launcher/run/notices.h"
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
  std::vector<std::string> overrides;
};

Config read_overrides(const std::vector<std::string>& overrides) {
  Config config = load_config("", overrides);
  for (const auto& [key, place] : config.places) {
    if (key != "model.qkv_groups") {
      refuse("{} does not apply to export, which takes only model.qkv_groups.", config.name(key));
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
void convert(StoredWeights& weights, DType type) {
  for (auto& [name, stored] : weights.types) stored = type;
  if (type != DType::f16) return;
  weights.read = [read = weights.read](const Parameter& parameter, const Region& region,
                                       std::span<float> out) {
    read(parameter, region, out);
    for (const float value : out) {
      if (!std::isfinite(value) || std::isfinite(f16_to_float(float_to_f16(value)))) continue;
      refuse("{} has the value {}, which is too large for fp16. Use --dtype bf16.", parameter.name,
             value);
    }
  };
}

int run(const Options& options, const std::vector<ModelType>& families) {
  const Config config = read_overrides(options.overrides);
  const std::optional<DType> dtype = dtype_named(options.dtype);
  const Pretrained source = find_pretrained(options.source, config.model.qkv_groups, families,
                                            HubFiles::model, progress_printer());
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
  // A checkpoint that does not name its replacement still shows one by weights of its own.
  StoredWeights weights = open_starting_weights(
      source, families, parameters_of(build_module(family, model.config)), model.config.vocab, 0);
  fmt::print(stderr, "{}", weights.notes);
  if (dtype) convert(weights, *dtype);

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
                 "model.qkv_groups=N: how a CodeGen source's QKV weights are grouped"},
                {"--as", &options->as, "gptj: write a CodeGen model as a GPT-J"},
                {"--dtype", &options->dtype, "fp32, bf16 or fp16. By default each weight's own"}},
      .run = [options](const Context& context) {
        return run(*options, context.registry.families);
      }};
}

}  // namespace plait
