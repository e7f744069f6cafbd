#include "models/hugging_face/export.h"

#include <cmath>
#include <memory>

#include "core/error.h"
#include "core/file.h"
#include "core/graph/tracer.h"
#include "core/mapped.h"
#include "core/ops/rewrites.h"
#include "data/dataset/splits.h"
#include "data/json.h"
#include "data/tokenizer/load.h"
#include "data/tokenizer/tokenizer_class.h"
#include "data/weights/checkpoint.h"
#include "data/weights/weight_folder.h"
#include "data/words.h"
#include "launcher/commands/command.h"
#include "launcher/config/config.h"
#include "launcher/registry.h"
#include "models/fields.h"
#include "models/hugging_face/config.h"
#include "models/lora/base.h"
#include "models/lora/peft_config.h"
#include "models/lora/peft_export.h"
#include "models/origin.h"
#include "models/side_files.h"
#include "models/starting_weights.h"
#include "models/text_ends.h"

namespace plait {
namespace {

namespace fs = std::filesystem;

struct Options {
  std::filesystem::path source;
  std::filesystem::path out;
  std::string as;
  std::string dtype;
  bool adapter = false;
  bool allow_changed_tokenizer = false;
  bool json = false;
  std::vector<std::string> overrides;

  std::FILE* console() const { return json ? stderr : stdout; }
};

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

// Of texts that Transformers' classes of tokenizer split or normalise in different ways. A text
// that the vocabulary cannot spell has none.
std::vector<std::vector<TokenId>> ids_of_samples(const fs::path& tokenizer_folder) {
  const auto tokenizer = load_tokenizer(tokenizer_folder.string());
  std::vector<std::vector<TokenId>> ids;
  for (const char* text :
       {"12", "1234567", "It's", "WE'LL", " a  b", "a.\n\n\t(b)", "cafe\u0301"}) {
    try {
      ids.push_back(tokenizer->encode_prompt(text));
    } catch (const InputError&) {
      ids.emplace_back();
    }
  }
  return ids;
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

// The folder that has the other parts of a multimodal model, of which a checkpoint has only the
// text model. None if it has gone or changed.
std::optional<fs::path> whole_model_of(fs::path folder) {
  try {
    while (is_there(folder / checkpoint_index_name)) {
      const Origin origin = Checkpoint(folder).info().origin.value_or(Origin{});
      if (origin.pretrained.empty()) return std::nullopt;
      folder = local_folder(origin.pretrained, HubFiles::model, stderr_reporter());
      if (identity_of(folder) != origin.pretrained_hash) return std::nullopt;
      folder = find_checkpoint(folder).value_or(folder);
    }
  } catch (const InputError&) {
    return std::nullopt;
  }
  return has_weight_files(folder) ? std::optional(folder) : std::nullopt;
}

class Exporter {
 public:
  Exporter(const Options& options, ModelOrigin source, const std::vector<ModelType>& families)
      : options_(options),
        families_(families),
        source_(std::move(source)),
        model_(source_.model->model),
        family_(find_family(families, model_.config.type)),
        dtype_(dtype_named(options.dtype)),
        files_(side_files_of(*source_.model)),
        graph_(trace(build_module(family_, model_.config)).graph),
        base_(find_base(source_, families, stderr_reporter())) {
    model_.tokens = tokens_to_export(*source_.model);
    const std::uint64_t seed = source_.lora ? source_.lora->base.seed : 0;
    // This refuses a checkpoint with weights that the family lacks, as a `replace` may have left.
    weights_ = base_
                   ? open_starting_weights(*base_, families, graph_.parameters, model_.config.vocab,
                                           seed, source_.lora ? Reporter() : stderr_reporter())
                   : StoredWeights{.read = fresh_weights(seed)};
    for (const Parameter& parameter : graph_.parameters)
      weights_.types.emplace(parameter.name, DType::f32);
    if (!source_.lora) return;
    if (source_.lora->base.hash) require_base(source_, base_hash(graph_.parameters, weights_.read));
    const HuggingFaceForm& form = family_.hugging_face;
    adapters_ = open_adapters(
        *source_.lora, form, graph_.parameters,
        adapter_sites(form, graph_.parameters, adaptable_weights(graph_), model_.qkv_groups));
    if (!adapters_.unused_tensor.empty()) {
      refuse("{} holds {:.200}, which an export would lose. Merge the adapter with PEFT.",
             source_.lora->folder.string(), adapters_.unused_tensor);
    }
  }

  void write_model() {
    if (source_.lora) {
      weights_.read =
          merged(adapted(weights_.read, adapters_, 0), adapters_, source_.lora->settings);
      for (auto& [name, type] : weights_.types) type = DType::f32;  // Those sums need it.
    }
    if (dtype_) {
      for (auto& [name, type] : weights_.types) type = *dtype_;
      weights_.read = fitting(std::move(weights_.read), *dtype_);
    }
    model_.config.type = exported_type(model_.config.type, lower_case(options_.as));
    const bool has_same_types = !source_.model->is_checkpoint && !source_.lora && !dtype_;
    write_folder(options_.out, has_same_types);
    if (!options_.allow_changed_tokenizer) require_same_tokens();
    fmt::print(options_.console(), "Exported {} to {} as {}.\n", source_.model->folder.string(),
               options_.out.string(), model_.config.type);
  }

  void write_adapter() {
    const HuggingFaceForm& form = family_.hugging_face;
    const DType type = dtype_.value_or(DType::f32);
    PeftExport peft{family_, graph_.parameters, source_.lora->settings, adapters_, {},
                    type,    source_.base};
    make_empty_folder(options_.out);
    fs::path base_folder = base_ ? base_->folder : "";
    if (needs_own_base()) {
      peft.base = base_folder = fs::absolute(options_.out / "base");
      write_folder(base_folder, /*has_same_types=*/false);
      fmt::print(options_.console(),
                 "PEFT cannot load the adapters' base as it is, so that is exported to {}.\n",
                 peft.base);
    } else if (adapters_.added_rows.empty() && adapters_.own_weights.empty()) {
      // A checkpoint of Plait 0.1 does not record the rows that it added to the base's vocabulary.
      // PEFT needs them, and only the base tells which they are, so `upgrade` cannot.
      peft.adapters.add_rows({base_->model.config.vocab, model_.config.vocab}, form,
                             graph_.parameters);
    }
    peft.read = fitting(adapted(weights_.read, peft.adapters, 0), type);
    peft.base_is_multimodal =
        is_multimodal_config(read_text(base_folder / model_config_name, max_config_bytes), form);

    write_side_files(adapter_side_files(), options_.out);
    write_peft_folder(peft, options_.out);
    fmt::print(options_.console(), "Exported the adapters of {} to {}.\n",
               source_.lora->folder.string(), options_.out.string());
  }

 private:
  // The type of a model can decide how Transformers runs the tokenizer that lies beside it.
  void require_same_tokens() const {
    const fs::path& trained = source_.model->tokenizer_folder();
    const std::string read_as = tokenizer_class_in(options_.out);
    if (read_as == tokenizer_class_in(trained) || !has_tokenizer(trained)) return;
    if (ids_of_samples(options_.out) == ids_of_samples(trained)) return;
    for (const auto& written : fs::directory_iterator(options_.out)) fs::remove_all(written);
    refuse(
        "Beside a {} model, Transformers runs this tokenizer {}, which splits text in another way "
        "than the training did. If the export's reader runs it as the training did, give "
        "--allow-changed-tokenizer.",
        model_.config.type,
        read_as.empty() ? "as its tokenizer.json is written" : "as a " + read_as);
  }

  // PEFT loads a base with Transformers, as that base's own config describes it.
  bool needs_own_base() const {
    if (!base_ || base_->is_checkpoint || is_peft_folder(base_->folder) ||
        !base_->kept_layers.empty() || base_->model.qkv_groups != standard_qkv_groups) {
      return true;
    }
    ModelConfig as_loaded = base_->model.config;
    as_loaded.vocab = model_.config.vocab;
    as_loaded.max_positions = model_.config.max_positions;
    as_loaded.tie_embeddings = model_.config.tie_embeddings;
    return first_difference(model_.config, as_loaded).has_value();
  }

  // The tokenizer, and the ids that end a text. There is no config.json to say either.
  SideFiles adapter_side_files() const {
    const fs::path& folder = source_.model->tokenizer_folder();
    SideFiles files = read_tokenizer_files(folder);
    settle_tokenizer_class(files, folder);
    if (const auto own = files_.find(generation_config_name); own != files_.end()) {
      files.insert(*own);
    } else if (!model_.tokens.trained_ends.empty()) {
      files.emplace(generation_config_name, "{}");
      add_stop_tokens(files, model_.tokens.end_of_text);
    }
    add_stop_tokens(files, model_.tokens.trained_ends);
    return files;
  }

  void write_folder(const fs::path& folder, bool has_same_types) const {
    ExportSource from{files_, source_.model->tokenizer_folder(), has_same_types};
    const auto config = files_.find(model_config_name);
    if (config != files_.end() && is_multimodal_config(config->second, family_.hugging_face)) {
      if (base_) from.whole_model = whole_model_of(base_->folder);
      if (!from.whole_model) {
        fmt::print(
            options_.console(),
            "The weights of the whole multimodal model are not at hand, so this is its text model "
            "alone.\n");
      }
    }
    // A checkpoint without an origin is of Plait 0.1, whose tokenizer_config.json may still have
    // the template that data.chat_template replaced. `upgrade` changes only the index.
    const auto given = files_.find(chat_template_name);
    if (given != files_.end() && source_.model->is_checkpoint &&
        !Checkpoint(source_.model->folder).info().origin) {
      replace_chat_template(from.files, given->second);
    }
    export_model(model_, weights_, std::move(from), families_, folder);
  }

  const Options& options_;
  const std::vector<ModelType>& families_;
  ModelOrigin source_;
  ModelDescription model_;
  const ModelType& family_;
  std::optional<DType> dtype_;
  SideFiles files_;
  Graph graph_;
  std::optional<Pretrained> base_;
  StoredWeights weights_;  // The base's.
  AdapterWeights adapters_;
};

int run(const Options& options, const std::vector<ModelType>& families) {
  const Config config = load_config("", options.overrides);
  for (const auto& [key, place] : config.keys.places) {
    if (key == "model.qkv_groups" || key == "model.pretrained" || key == "model.keep_layers")
      continue;
    refuse(
        "{} does not apply to export, which takes only model.qkv_groups, model.pretrained and "
        "model.keep_layers.",
        config.keys.name(key));
  }
  dtype_named(options.dtype);
  // If a base is given, the source has the adapters.
  OriginSpec spec = config.origin;
  (spec.pretrained ? spec.adapter : spec.pretrained) = options.source.string();
  ModelOrigin source = find_origin(spec, families, HubFiles::model, stderr_reporter());
  const ModelDescription& model = source.model->model;
  if (!model.replaced_module.empty()) {
    refuse(
        "{} was trained with a schedule that replaces {:.200} by something that Transformers' {} "
        "does not compute, so an export would lose it. Use the run as model.pretrained, with that "
        "schedule.",
        source.model->folder.string(), model.replaced_module, model.config.type);
  }
  check_qkv_groups(config.origin.qkv_groups, find_family(families, model.config.type),
                   config.keys.name("model.qkv_groups"));
  if (options.adapter && !source.lora) {
    refuse("--adapter is given, but {} has no adapters. Leave it out.", options.source.string());
  }
  if (options.adapter && !options.as.empty())
    refuse("--as does not go with --adapter. Leave one out.");
  // Opening a LoRA run refuses a base that has changed.
  if (source.uncut) const Exporter whole(options, *source.uncut, families);
  Exporter exporter(options, std::move(source), families);
  options.adapter ? exporter.write_adapter() : exporter.write_model();
  if (options.json) {
    std::vector<std::string> files =
        mapped(files_within(options.out), [](const fs::path& file) { return file.string(); });
    std::ranges::sort(files);
    fmt::print("{}\n", json_text({{"path", absolute(options.out).string()}, {"files", files}}));
  }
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
                 "model.pretrained=BASE: where the adapters' base is now. "
                 "model.keep_layers=[0,3]: only those blocks"},
                {"--adapter", &options->adapter,
                 "Write a LoRA run's adapters for PEFT, and do not merge them"},
                {"--allow-changed-tokenizer", &options->allow_changed_tokenizer,
                 "Export even if Transformers would split text in another way"},
                {"--as", &options->as, "gptj: write a CodeGen model as a GPT-J"},
                {"--dtype", &options->dtype, "fp32, bf16 or fp16. By default each weight's own"},
                {"--json", &options->json, "Print one JSON object"}},
      .run = [options](const Context& context) {
        return run(*options, context.registry.families);
      }};
}

}  // namespace plait
