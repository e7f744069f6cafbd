#include "models/hugging_face/export.h"

#include <memory>

#include "core/error.h"
#include "data/words.h"
#include "launcher/commands/all_commands.h"
#include "launcher/config/config.h"
#include "launcher/registry.h"
#include "models/side_files.h"
#include "models/starting_weights.h"
#include "models/text_ends.h"

namespace plait {
namespace {

struct Options {
  std::filesystem::path source;
  std::filesystem::path out;
  std::string as;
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

int run(const Options& options, const std::vector<ModelType>& families) {
  const Config config = read_overrides(options.overrides);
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
  const StoredWeights weights = open_starting_weights(
      source, families, parameters_of(build_module(family, model.config)), model.config.vocab, 0);
  fmt::print(stderr, "{}", weights.notes);

  model.config.type = exported_type(model.config.type, lower_case(options.as));
  export_model(model, weights, side_files_in(source.folder), families, options.out);
  fmt::print("Exported {} to {} as {}.\n", source.folder.string(), options.out.string(),
             model.config.type);
  return 0;
}

}  // namespace

Command export_command() {
  const auto options = std::make_shared<Options>();
  constexpr auto required = Flag::Need::required;
  return {.name = "export",
          .summary = "Write a model as a Hugging Face folder",
          .example = "plait export runs/my-run my-model",
          .flags = {{"SOURCE", &options->source,
                     "A run folder, a checkpoint, a Hugging Face folder or a hub name", required},
                    {"OUT", &options->out, "A new or empty folder", required},
                    {"OVERRIDE", &options->overrides,
                     "model.qkv_groups=N: how a CodeGen source's QKV weights are grouped"},
                    {"--as", &options->as, "gptj: write a CodeGen model as a GPT-J"}},
          .run = [options](const Context& context) {
            return run(*options, context.registry.families);
          }};
}

}  // namespace plait
