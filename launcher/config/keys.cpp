#include "launcher/config/keys.h"

#include <algorithm>
#include <limits>

#include <fmt/ranges.h>

#include "core/environment.h"
#include "core/error.h"
#include "data/words.h"
#include "launcher/config/data_entries.h"
#include "launcher/config/values.h"
#include "launcher/config/yaml_schedule.h"
#include "models/fields.h"

namespace plait {
namespace {

// Each in the order of its enumeration.
constexpr std::string_view order_names[] = {"gpipe", "1f1b", "interleaved", "zero_bubble"};
constexpr std::string_view dispatch_names[] = {"gather", "all_to_all"};
constexpr std::string_view optimizer_names[] = {"adamw", "muon"};
constexpr std::string_view decay_names[] = {"constant", "linear", "cosine"};
constexpr std::string_view packing_names[] = {"stream", "documents", "records"};
constexpr std::string_view precision_names[] = {name_of(DType::f32), name_of(DType::bf16),
                                                name_of(DType::fp8)};
constexpr std::string_view quantization_names[] = {"none", "nf4"};

constexpr Index max_ranks = 1 << 20;
constexpr Index max_size = 1 << 24;

Yaml yaml_of(const std::string& word) { return {.kind = Yaml::Kind::scalar, .text = word}; }

Yaml yaml_of(const std::vector<std::string>& words) {
  Yaml list = {.kind = Yaml::Kind::list};
  for (const std::string& word : words) list.items.push_back(yaml_of(word));
  return list;
}

// The kinds of value. Each reads from YAML and writes it again.

struct Integer {
  Index least;
  Index most;

  Index read(const Yaml& value, std::string_view subject) const {
    return read_integer(value, subject, least, most);
  }
  static std::string write(Index value) { return std::to_string(value); }
};

struct Number {
  Interval allowed;

  double read(const Yaml& value, std::string_view subject) const {
    return read_number(value, subject, allowed);
  }
  static std::string write(double value) { return write_number(value); }
};

struct Bool {
  static constexpr auto read = read_bool;
  static std::string write(bool value) { return value ? "true" : "false"; }
};

// A name that is checked by whoever knows the names.
struct Name {
  static std::string read(const Yaml& value, std::string_view subject) {
    return lower_case(trim(read_word(value, subject)));
  }
  static std::string write(const std::string& value) { return yaml_string(value); }
};

// A name from the user's own files, taken as it is.
struct Word : Name {
  static constexpr auto read = read_word;
};

struct Path : Name {
  static std::string read(const Yaml& value, std::string_view subject) {
    return expand_home(read_word(value, subject));
  }
};

struct TokenizerSource : Path {
  static std::string read(const Yaml& value, std::string_view subject) {
    return Name::read(value, subject) == "bytes" ? "bytes" : Path::read(value, subject);
  }
};

// One or a list of them.
struct Patterns {
  using List = std::vector<std::string>;

  static List read(const Yaml& value, std::string_view subject) {
    if (value.kind == Yaml::Kind::null) return {};
    List patterns;
    for (const Yaml& item : value.kind == Yaml::Kind::list ? value.items : std::vector{value}) {
      if (item.text.empty()) {
        refuse("{} has {}. Write each pattern in quotes, such as \"{{tokens,head}}\".", subject,
               shown(item));
      }
      patterns.push_back(item.text);
    }
    return patterns;
  }
  static std::string write(const List& patterns) { return yaml_line(yaml_of(patterns)); }
};

// One or a list of them, each taken as it is.
struct Texts : Patterns {
  static List read(const Yaml& value, std::string_view subject) {
    if (value.kind == Yaml::Kind::null) return {};
    List texts;
    for (const Yaml& item : value.kind == Yaml::Kind::list ? value.items : std::vector{value}) {
      if (item.kind != Yaml::Kind::scalar)
        refuse("{} has {}. Write each text in quotes.", subject, shown(item));
      texts.push_back(item.text);
    }
    return texts;
  }
};

// Whether the model has such blocks is checked once it is known.
struct BlockNumbers {
  static KeptLayers read(const Yaml& value, std::string_view subject) {
    if (value.kind == Yaml::Kind::null) return {};
    if (value.kind != Yaml::Kind::list || value.items.empty() ||
        std::ssize(value.items) > ModelConfig::max_layers) {
      refuse(
          "{} is {:.80}. Use a list of 1 to {} blocks' numbers, such as [0, 3, 6], or ~ for all.",
          subject, value.kind == Yaml::Kind::list ? yaml_line(value) : shown(value),
          ModelConfig::max_layers);
    }
    KeptLayers layers;
    for (const Yaml& item : value.items) {
      layers.push_back(static_cast<int>(
          read_integer(item, fmt::format("{}: a block", subject), 0, ModelConfig::max_layers - 1)));
    }
    return layers;
  }
  static std::string write(const KeptLayers& layers) {
    return layers.empty() ? "~" : fmt::format("[{}]", fmt::join(layers, ", "));
  }
};

struct TaskFiles {
  static std::vector<DataEntry> read(const Yaml& value, std::string_view subject) {
    if (value.kind == Yaml::Kind::list && value.items.empty()) return {};
    const std::vector<DataEntry> entries = read_data_entries(value, subject);
    for (const DataEntry& entry : entries) {
      if (entry.weight || entry.field || entry.columns)
        refuse("{} gives {} more than a path, a split and a name, which is all that a task has.",
               subject, entry.name);
      if (std::ranges::count(entries, entry.name, &DataEntry::name) > 1)
        refuse("{} has {} twice. Keep one.", subject, entry.name);
    }
    return entries;
  }
  static std::string write(const std::vector<DataEntry>& entries) {
    return entries.empty() ? "[]" : write_data_entries(entries, /*are_sources=*/true);
  }
};

template <class Enum>
struct Choice {
  std::span<const std::string_view> names;

  Enum read(const Yaml& value, std::string_view subject) const {
    return static_cast<Enum>(read_choice(value, subject, names));
  }
  std::string write(Enum value) const { return std::string(names[static_cast<int>(value)]); }
};

// Kept as JSON, for whoever knows its keys.
struct JsonObject {
  static std::string read(const Yaml& value, std::string_view subject) {
    if (value.kind == Yaml::Kind::null) return "{}";
    if (value.kind != Yaml::Kind::map) {
      refuse("{} is {}. Use a map, as in {{name: value}}.", subject, shown(value));
    }
    return json_line(value);
  }
  static std::string write(const std::string& json) { return json; }
};

struct ColumnNames {
  static constexpr auto read = read_columns;
  static constexpr auto write = write_columns;
};

struct ScheduleChoice {
  static Yaml read(const Yaml& value, std::string_view subject) {
    if (value.kind == Yaml::Kind::map) {
      refuse("{} is a map. Use a name, or a list in which each line starts with '- '.", subject);
    }
    schedule_from_list(value.items);  // For its checks.
    return value;
  }
  static std::string write(const Yaml& value) { return yaml_line(value); }
};

template <class T, class Kind>
Key key(const std::string& name, T& member, Kind kind) {
  return {name,
          [&member, kind](const Yaml& value, std::string_view subject) {
            member = kind.read(value, subject);
          },
          [&member, kind] { return kind.write(member); }};
}

// A key that may be left to Plait, which is written as `unset`.
template <class T, class Kind>
Key key(const std::string& name, std::optional<T>& member, Kind kind,
        std::string_view unset = "~") {
  return {name,
          [&member, kind, unset](const Yaml& value, std::string_view subject) {
            member.reset();
            if (value.kind == Yaml::Kind::null || lower_case(trim(value.text)) == unset) return;
            member = kind.read(value, subject);
          },
          [&member, kind, unset] { return member ? kind.write(*member) : std::string(unset); }};
}

Key train_key(const char* name, DataSources& sources) {
  return {name,
          [&sources](const Yaml& value, std::string_view subject) {
            sources.train = read_data_entries(value, subject);
          },
          [&sources] { return write_data_entries(sources.train, sources.has_weights()); }};
}

Key validation_key(const char* name, DataSources& sources) {
  return {name,
          [&sources](const Yaml& value, std::string_view subject) {
            const bool is_fraction = parse_number(trim(value.text)).has_value();
            sources.validation_fraction = is_fraction ? read_number(value, subject, below_one) : 0;
            sources.validation =
                is_fraction ? std::vector<DataEntry>() : read_data_entries(value, subject);
          },
          [&sources] {
            return sources.validation_fraction > 0
                       ? Number::write(sources.validation_fraction)
                       : write_data_entries(sources.validation, sources.has_weights());
          }};
}

Key betas_key(const char* name, OptimizerSettings& optimizer) {
  return {name,
          [&optimizer](const Yaml& value, std::string_view subject) {
            if (value.kind != Yaml::Kind::list || value.items.size() != 2) {
              refuse("{} is {}. Use a list of two numbers, such as [0.9, 0.95].", subject,
                     yaml_line(value));
            }
            optimizer.beta1 = read_number(value.items[0], subject, below_one);
            optimizer.beta2 = read_number(value.items[1], subject, below_one);
          },
          [&optimizer] {
            return fmt::format("[{}, {}]", Number::write(optimizer.beta1),
                               Number::write(optimizer.beta2));
          }};
}

OptionText read_option(const Yaml& value, std::string_view subject) {
  if (value.kind == Yaml::Kind::scalar) return value.text;
  std::vector<std::string> words;
  for (const Yaml& item : value.items) {
    if (item.kind == Yaml::Kind::scalar) words.push_back(item.text);
  }
  if (value.kind == Yaml::Kind::map || words.size() < value.items.size()) {
    refuse("{} is {:.80}. Use one value, or a list of numbers.", subject, yaml_line(value));
  }
  return words;
}

// Their names and types are checked once the model is known.
Key options_key(const char* name, std::map<std::string, OptionText>& options) {
  return {.name = name,
          .write =
              [&options] {
                Yaml map = {.kind = Yaml::Kind::map};
                for (const auto& [option, text] : options) {
                  map.items.push_back(std::visit([](const auto& t) { return yaml_of(t); }, text));
                  map.items.back().key = option;
                }
                return yaml_line(map);
              },
          .read_member =
              [&options](const std::string& option, const Yaml& value, std::string_view subject) {
                options.erase(option);
                if (value.kind != Yaml::Kind::null) options[option] = read_option(value, subject);
              }};
}

// A map that is given whole, or one member at a time. `Kind` reads and writes the whole.
template <class T, class Kind>
Key map_key(const char* name, T& member, Kind kind) {
  Key whole = key(name, member, kind);
  whole.read_member = [whole](const std::string& inner, Yaml value, std::string_view subject) {
    Yaml map = parse_yaml(whole.write(), whole.name);
    map.kind = Yaml::Kind::map;
    std::erase_if(map.items, [&](const Yaml& item) { return item.key == inner; });
    value.key = inner;
    if (value.kind != Yaml::Kind::null) map.items.push_back(std::move(value));
    whole.read(map, subject.substr(0, subject.size() - inner.size() - 1));
  };
  return whole;
}

Key seq_len_key(const char* name, DataConfig& data) {
  return {name,
          [&data](const Yaml& value, std::string_view subject) {
            std::optional<int> given;
            key("", given, Integer{1, max_seq_len}, "auto").read(value, subject);
            data.seq_len = given.value_or(default_seq_len);
            data.fits_seq_len = !given;
          },
          [&data] { return data.fits_seq_len ? "auto" : Integer::write(data.seq_len); }};
}

constexpr Integer size{1, max_size};
constexpr Number probability{below_one};

// `model.NAME`, which is `~` while the request has no value for it.
template <class T, class Kind>
Key field_key(const std::string& name, ModelRequest& request, Kind kind) {
  return {"model." + name,
          [name, &request, kind](const Yaml& value, std::string_view subject) {
            std::optional<T> given;
            key("", given, kind).read(value, subject);
            request.fields.erase(name);
            if (given) request[name] = *given;
          },
          [name, &request, kind] {
            return request.has(name) ? kind.write(*request.get<T>(name)) : "~";
          }};
}

std::vector<Key> model_keys(OriginSpec& origin, ModelRequest& model) {
  std::vector<Key> keys = {key("model.type", model.type, Name()),
                           key("model.pretrained", origin.pretrained, Path()),
                           key("model.architecture", origin.architecture, Path())};
  const ModelConfig any;
  for_each_field(any, [&]<class T>(const ModelField& field, const T& /*member*/) {
    if (!field.is(ModelField::key)) return;
    const Number number = field.is(ModelField::probability) ? probability : Number{above_zero};
    keys.push_back(std::is_same_v<T, int>      ? field_key<int>(field.name, model, size)
                   : std::is_same_v<T, double> ? field_key<double>(field.name, model, number)
                   : std::is_same_v<T, bool>   ? field_key<bool>(field.name, model, Bool())
                                               : field_key<std::string>(field.name, model, Name()));
  });
  return keys;
}

}  // namespace

std::vector<Key> keys_of(Config& config) {
  constexpr Integer ranks{1, max_ranks};
  constexpr Integer steps{0, max_steps};
  ModelRequest& model = config.model;
  ParallelConfig& parallel = config.parallel;
  TrainConfig& train = config.train;
  OptimizerSettings& optimizer = config.optimizer;
  std::vector<Key> keys = model_keys(config.origin, model);
  const std::vector<Key> others = {
      field_key<double>("dropout", model, probability),
      map_key("model.rope_scaling", model.rope_scaling, JsonObject()),
      key("model.qkv_groups", config.origin.qkv_groups, size),
      key("model.keep_layers", config.origin.keep_layers, BlockNumbers()),
      key("model.freeze", config.freeze, Patterns()),
      key("model.adapter", config.origin.adapter, Path()),
      options_key("model.options", model.options),

      key("lora.rank", config.lora.rank, Integer{0, 1 << 16}),
      key("lora.alpha", config.lora.alpha, Number{above_zero}),
      key("lora.dropout", config.lora.dropout, probability),
      key("lora.targets", config.lora.targets, Patterns()),
      key("lora.also_train", config.lora.also_train, Patterns()),
      key("lora.quantize", config.lora.quantize, Choice<Quantization>{quantization_names}),

      key("attention.flash", config.attention.flash, Bool()),
      key("attention.recompute", config.attention.recompute, Bool()),
      key("attention.fast_softmax", config.attention.fast_softmax, Bool()),
      key("attention.causal_mask", config.attention.causal_mask, Bool()),

      train_key("data.train", config.data.sources),
      validation_key("data.validation", config.data.sources),
      key("data.tokenizer", config.data.tokenizer, TokenizerSource()),
      key("data.field", config.data.records.field, Word()),
      map_key("data.columns", config.data.records.columns, ColumnNames()),
      key("data.end_of_text", config.data.records.end_of_text, Integer{0, max_size - 1}),
      key("data.chat_template", config.data.chat_template, Path()),
      map_key("data.template_variables", config.data.template_variables, JsonObject()),
      key("data.packing", config.data.sources.packing, Choice<PackingMode>{packing_names}, "auto"),
      seq_len_key("data.seq_len", config.data),
      key("data.shuffle", config.data.shuffle, Bool()),
      key("data.tasks", config.data.tasks, TaskFiles()),

      key("parallel.data.size", parallel.data, ranks, "auto"),
      key("parallel.data.zero", parallel.zero, Integer{0, 3}),
      key("parallel.context.size", parallel.context, ranks),
      key("parallel.expert.size", parallel.expert, ranks),
      key("parallel.expert.dispatch", parallel.dispatch, Choice<Dispatch>{dispatch_names}, "auto"),
      key("parallel.pipeline.size", parallel.pipeline, ranks),
      key("parallel.pipeline.order", parallel.order, Choice<PipelineOrder>{order_names}),
      key("parallel.pipeline.chunks", parallel.chunks, Integer{1, 1024}),
      key("parallel.tensor.size", parallel.tensor, ranks),
      key("parallel.tensor.grain", parallel.grain, size),
      key("parallel.tensor.sequence_parallel", parallel.sequence_parallel, Bool()),
      key("parallel.tensor.dropout_seeds", parallel.dropout_seeds,
          Choice<DropoutSeeds>{dropout_seeds_names}),
      key("parallel.recompute", parallel.recompute, Number{zero_to_one}),
      key("parallel.overlap", parallel.overlap, Bool(), "auto"),
      key("parallel.timeout_s", parallel.timeout_s, Number{above_zero}),

      key("schedule", config.schedule, ScheduleChoice()),

      key("train.steps", train.steps, steps),
      key("train.epochs", train.epochs, Number{above_zero}),
      key("train.global_batch", train.global_batch, size),
      key("train.micro_batch", train.micro_batch, size, "auto"),
      key("train.objective", train.objective, Name()),
      key("train.z_loss", train.z_loss, Number{from_zero}),
      key("train.balance_loss", train.balance_loss, Number{from_zero}),
      key("train.router_bias_rate", train.router_bias_rate, Number{from_zero}),
      key("train.seed", train.seed, Integer{0, std::numeric_limits<Index>::max()}),
      key("train.device", train.device, Name()),
      key("train.precision", train.precision, Choice<DType>{precision_names}, "auto"),
      key("train.threads", train.threads, Integer{1, 4096}, "auto"),
      key("train.deterministic", train.deterministic, Bool()),
      key("train.exact", train.exact, Bool()),
      key("train.fine_leaves", train.fine_leaves, Bool()),
      key("train.eval_every", train.eval_every, steps),
      key("train.sample_prompts", train.sample_prompts, Texts()),
      key("train.profile", train.profile, Bool()),

      key("dpo.beta", config.dpo.beta, Number{above_zero}),
      key("dpo.reference", config.dpo.reference, Path()),

      key("distill.teacher", config.distill.teacher, Path()),
      key("distill.temperature", config.distill.temperature, Number{above_zero}),
      key("distill.share", config.distill.share, Number{zero_to_one}),

      key("optimizer.type", optimizer.type, Choice<OptimizerType>{optimizer_names}),
      key("optimizer.lr", optimizer.lr, Number{from_zero}),
      key("optimizer.min_lr", optimizer.min_lr, Number{from_zero}),
      key("optimizer.warmup_steps", optimizer.warmup_steps, steps),
      key("optimizer.decay", optimizer.decay, Choice<Decay>{decay_names}),
      key("optimizer.decay_steps", config.decay_steps, steps),
      key("optimizer.cooldown_steps", optimizer.cooldown_steps, steps),
      betas_key("optimizer.betas", optimizer),
      key("optimizer.eps", optimizer.eps, Number{above_zero}),
      key("optimizer.weight_decay", optimizer.weight_decay, Number{from_zero}),
      key("optimizer.clip_norm", optimizer.clip_norm, Number{from_zero}),
      key("optimizer.offload", optimizer.offload, Bool()),

      key("checkpoint.every", config.checkpoint.every, steps),
      key("checkpoint.every_minutes", config.checkpoint.every_minutes, Number{from_zero}),
      key("checkpoint.keep", config.checkpoint.keep, size),
      key("checkpoint.keep_best", config.checkpoint.keep_best, Bool()),
      key("checkpoint.background", config.checkpoint.background, Bool()),
      key("checkpoint.allow_changed_data", config.checkpoint.allow_changed_data, Bool()),
      key("checkpoint.allow_changed_model", config.checkpoint.allow_changed_model, Bool()),

      key("output", config.output, Path()),
  };
  keys.insert(keys.end(), others.begin(), others.end());
  return keys;
}

std::string_view name_of(PipelineOrder order) { return order_names[static_cast<int>(order)]; }
std::string_view name_of(PackingMode packing) { return packing_names[static_cast<int>(packing)]; }

}  // namespace plait
