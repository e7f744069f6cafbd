#include "launcher/model/model.h"

#include <optional>

#include "core/error.h"
#include "data/tokenizer/load.h"
#include "launcher/config/resolve.h"
#include "launcher/model/lora.h"
#include "launcher/model/weights.h"
#include "models/grown_vocabulary.h"
#include "models/lora/base.h"
#include "models/pretrained.h"
#include "models/side_files.h"
#include "models/starting_weights.h"
#include "models/text_ends.h"
#include "parallel/ranks/world.h"
#include "schedules/compile.h"

namespace plait {
namespace {

AdaptedSource source_of(const ModelSpec& spec, const Registry& registry, HubFiles files,
                        const Reporter& reporter) {
  const ModelRequest& request = spec.request;
  AdaptedSource source = find_adapted(request.pretrained, spec.adapter, request.qkv_groups,
                                      registry.families, files, reporter);
  if (!source.model && request.architecture) {
    source.model = find_architecture(*request.architecture, registry.families, files, reporter);
  }
  if (source.model && source.model->untied_by_weights) {
    source.model->model.config.tie_embeddings = request.get<bool>("tie_embeddings").value_or(false);
  }
  return source;
}

std::string tokenizer_source(const ModelSpec& spec, const std::optional<Pretrained>& pretrained) {
  const bool has_own = pretrained && has_tokenizer(pretrained->tokenizer_folder());
  return spec.tokenizer.value_or(has_own ? absolute(pretrained->tokenizer_folder()).string()
                                         : "bytes");
}

std::vector<std::filesystem::path> tokenizer_files(const std::string& source) {
  if (source == "bytes") return {};
  if (std::filesystem::is_regular_file(source)) {
    const std::filesystem::path file = std::filesystem::absolute(source);
    return file.filename() == tokenizer_file_names.front() ? side_files_in(file.parent_path())
                                                           : std::vector{file};
  }
  return side_files_in(local_folder(source, HubFiles::tokenizer));
}

// The special ids of an architecture say nothing of a tokenizer that comes from elsewhere.
bool has_other_tokenizer(const ModelSpec& spec, const Pretrained& pretrained) {
  if (spec.has_weights() || !spec.tokenizer) return false;
  const std::vector<std::filesystem::path> files = tokenizer_files(*spec.tokenizer);
  return files.empty() || !equivalent(files.front().parent_path(), absolute(pretrained.folder));
}

// A base may have spare rows beyond its own tokenizer's ids, which it has never been trained on.
NewParts new_parts_of(const ModelSpec& spec, const Registry& registry, const AdaptedSource& source,
                      const std::vector<Parameter>& parameters, Index tokenizer_vocab) {
  if (!spec.has_weights() || !source.model) return {};
  const Pretrained& base = source.peft_base ? *source.peft_base : *source.model;
  Index known_ids = base.model.config.vocab;
  if (spec.tokenizer && has_tokenizer(base.folder)) {
    const auto own = load_tokenizer(absolute(base.folder).string());
    known_ids = std::min<Index>(known_ids, own->traits().vocabulary_size);
  }
  return {{known_ids, std::max(known_ids, tokenizer_vocab)},
          new_parameters(*source.model, registry.families, parameters)};
}

// `tokenizer_vocab` is 0 if it need not be checked. The weights are fresh so far.
Model build(const ModelSpec& spec, const Registry& registry, const AdaptedSource& source,
            Index tokenizer_vocab) {
  const std::optional<Pretrained>& pretrained = source.model;
  ModelContext context{.tokenizer_vocab = static_cast<int>(tokenizer_vocab),
                       .seq_len = spec.seq_len,
                       .name_key = spec.name_key};
  if (pretrained) {
    context.pretrained = pretrained->model.config;
    context.has_weights = spec.has_weights();
    const Index vocab = context.pretrained->vocab;
    context.has_added_tokens =
        context.has_weights && vocab < tokenizer_vocab &&
        base_vocabulary_size(tokenizer_files(tokenizer_source(spec, pretrained))) <= vocab;
  }
  Model model{.config = resolve_model(spec.request, context, registry.families)};
  const ModelType& family = find_family(registry.families, model.config.type);
  check_qkv_groups(spec.request.qkv_groups, family, spec.name_key("model.qkv_groups"));
  model.module = build_module(family, model.config);
  model.objective = spec.objective.value_or(family.objective);
  model.schedule = spec.schedule(registry, family.name);
  Workload workload{
      .model = model.module, .schedule = model.schedule, .options = spec.schedule_options};
  ScheduledModel scheduled = scheduled_model(workload);
  ChosenLora chosen = choose_lora(spec, source, family.hugging_face, scheduled, [&] {
    return new_parts_of(spec, registry, source, scheduled.parameters, tokenizer_vocab);
  });
  model.trained_lora = {.settings = chosen.settings, .own_weights = chosen.lora.own_weights};
  for (const AddedRows& added : chosen.lora.added_rows) {
    model.trained_lora.added_ids[added.table.name] = added.rows;
  }
  model.adapter_weights = std::move(chosen.weights);
  model.weights = fresh_weights(spec.seed);
  workload.lora = model.lora = std::move(chosen.lora);
  if (model.has_adapters()) scheduled = scheduled_model(workload);
  model.parameters = std::move(scheduled.parameters);
  model.replaced_module = scheduled.replaced_module;
  model.is_causal = scheduled.is_causal;
  model.max_sequence = scheduled.max_sequence;
  return model;
}

// Refuses a hub model that the config contradicts, before gigabytes are downloaded. The two keys
// that the weights and the tokenizer have a say in are checked afterwards.
void check_before_download(ModelSpec spec, const Registry& registry, const Reporter& reporter) {
  if (!spec.request.pretrained || std::filesystem::exists(*spec.request.pretrained)) return;
  spec.request.fields.erase("tie_embeddings");
  spec.request.fields.erase("vocab");
  build(spec, registry, source_of(spec, registry, HubFiles::config, reporter), 0);
}

// `tokenizer` is a folder or a file. Empty: bytes.
SideFiles side_files_for(const std::optional<Pretrained>& pretrained,
                         const std::filesystem::path& tokenizer, bool keeps_ids) {
  SideFiles files = pretrained ? side_files_of(*pretrained) : SideFiles();
  replace_tokenizer(files, tokenizer.empty() ? SideFiles() : read_tokenizer_files(tokenizer));
  if (!keeps_ids) files.erase(std::string(generation_config_name));
  return files;
}

// 0 for bytes, and for a tokenizer that cannot be read, which a pretrained model's plan does
// without.
Index planned_tokenizer_vocab(const std::string& source, const Reporter& reporter) {
  try {
    const Tokenizer::Traits traits = load_tokenizer(source, reporter)->traits();
    return traits.is_bytes ? 0 : traits.vocabulary_size;
  } catch (const std::runtime_error&) {
    return 0;
  }
}

}  // namespace

ModelSpec model_spec(const Config& config) {
  return {.request = config.model,
          .adapter = config.adapter,
          .lora = config.lora,
          .sets_lora_dropout = config.places.contains("lora.dropout"),
          .objective = config.train.objective,
          .schedule = std::bind_front(resolve_schedule, config),
          .schedule_options = schedule_options(config),
          .tokenizer = config.data.tokenizer,
          .texts = {paths_of(config.data.sources.train), config.data.records.end_of_text},
          .seq_len = config.data.seq_len,
          .seed = static_cast<std::uint64_t>(config.train.seed),
          .name_key = [config](std::string_view key) { return config.name(key); },
          .allows_changed_model = config.checkpoint.allow_changed_model};
}

Index Model::parameter_count() const {
  Index count = 0;
  for (const Parameter& parameter : parameters) count += parameter.size();
  return count;
}

Index Model::active_parameter_count() const {
  Index count = 0;
  for (const Parameter& parameter : parameters) count += parameter.active_size();
  return count;
}

Index Model::trained_parameter_count() const {
  Index count = 0;
  for (const Parameter& parameter : parameters) count += parameter.frozen ? 0 : parameter.size();
  return count;
}

Model load_model(const ModelSpec& spec, const Registry& registry, const Reporter& reporter) {
  check_before_download(spec, registry, reporter);
  AdaptedSource adapted = source_of(
      spec, registry, spec.needs_weights ? HubFiles::model : HubFiles::tokenizer, reporter);
  const std::optional<Pretrained>& pretrained = adapted.model;
  const std::string source = tokenizer_source(spec, pretrained);
  const std::shared_ptr<const Tokenizer> tokenizer = load_tokenizer(source, reporter);
  const Tokenizer::Traits& traits = tokenizer->traits();
  const bool keeps_ids = pretrained && !has_other_tokenizer(spec, *pretrained);
  if (pretrained && !keeps_ids) adapted.model->model.config.padding_id.reset();

  // A model that has no tokenizer of its own may well have fewer than 256 ids: it is given ids.
  const bool may_be_smaller = traits.is_bytes && (pretrained || spec.request.has("vocab"));
  Model model = build(spec, registry, adapted, may_be_smaller ? 0 : traits.vocabulary_size);
  model.tokenizer = tokenizer;
  std::filesystem::path tokenizer_path;
  if (const std::vector<std::filesystem::path> files = tokenizer_files(source); !files.empty()) {
    model.tokenizer_folder = files.front().parent_path();
    const bool is_renamed =
        std::filesystem::is_regular_file(source) &&
        std::filesystem::path(source).filename() != tokenizer_file_names.front();
    tokenizer_path = is_renamed ? files.front() : model.tokenizer_folder;
  } else if (pretrained && !spec.tokenizer) {
    tokenizer_path = model.tokenizer_folder = pretrained->tokenizer_folder();
  }
  model.read_side_files = std::bind_front(side_files_for, pretrained, tokenizer_path, keeps_ids);
  if (spec.needs_weights) attach_weights(model, spec, adapted, registry, reporter);
  if (keeps_ids) {
    if (traits.is_bytes && !spec.tokenizer && !pretrained->is_checkpoint &&
        model.config.vocab > traits.vocabulary_size) {
      const std::string folder = pretrained->folder.string();
      if (spec.has_weights()) {
        model.tokenizer = missing_tokenizer(fmt::format(
            "{} has no tokenizer.json, so it cannot be given text. Name its tokenizer as "
            "data.tokenizer, which is `bytes` if it was trained on those.",
            folder));
      } else {
        reporter.warn("{} has no tokenizer.json, so text is taken as bytes. Set data.tokenizer.",
                      folder);
      }
    }
    model.tokens = pretrained->model.tokens;
  } else {
    model.tokens.start = traits.start_token;
  }
  const TrainingTexts& texts = spec.texts;
  if (texts.end_of_text >= model.config.vocab) {
    refuse("{} is {}, but the model's vocabulary has only {} ids. Give the id of a token.",
           spec.name_key("data.end_of_text"), *texts.end_of_text, model.config.vocab);
  }
  TextEnds ends =
      settle_text_ends(texts, keeps_ids ? pretrained : std::nullopt, *tokenizer, model.tokens);
  model.stop_tokens = std::move(ends.stop_tokens);
  model.document_end = ends.document_end;
  return model;
}

Model load_model(ModelSpec spec, const Registry& registry, World& world) {
  spec.ranks = &world.group();
  return load_model(spec, registry, world.reporter());
}

Model outline_model(const Config& config, const Registry& registry, const Reporter& reporter) {
  const ModelSpec spec = model_spec(config);
  const AdaptedSource adapted = source_of(spec, registry, HubFiles::tokenizer, reporter);
  const std::string source = tokenizer_source(spec, adapted.model);
  Index tokenizer_vocab = 0;
  if (adapted.model) {
    tokenizer_vocab = planned_tokenizer_vocab(source, reporter);
  } else if (!spec.request.has("vocab")) {
    tokenizer_vocab = load_tokenizer(source, reporter)->traits().vocabulary_size;
  }
  Model model = build(spec, registry, adapted, tokenizer_vocab);
  note_narrow_types(model, adapted, registry);
  return model;
}

void warn_if_untrained(const Config& config, const Reporter& reporter) {
  if (config.model.pretrained || config.adapter) return;
  reporter.warn("model.pretrained is not set, so the weights are random. Name a model or a run.");
}

ModelDescription description_of(const Model& model) {
  ModelDescription description{
      .config = model.config, .tokens = model.tokens, .replaced_module = model.replaced_module};
  for (const Parameter& parameter : model.parameters) {
    const auto narrow = model.narrow_types.find(parameter.name);
    if (parameter.frozen && narrow != model.narrow_types.end())
      description.narrow_types.insert(*narrow);
  }
  if (model.has_adapters()) description.lora = model.trained_lora;
  return description;
}

}  // namespace plait
