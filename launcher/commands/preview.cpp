#include <memory>
#include <utility>

#include "core/units.h"
#include "data/json.h"
#include "launcher/commands/command.h"
#include "launcher/commands/flag_values.h"
#include "launcher/run/console.h"
#include "launcher/run/run_folder.h"
#include "launcher/training/data_summary.h"
#include "launcher/training/sample_length.h"
#include "launcher/training/training_data.h"
#include "parallel/ranks/world.h"

namespace plait {
namespace {

struct Options {
  std::vector<std::string> arguments;
  Index samples = 2;
  bool json = false;
};

// The runs of one sample's places that attend to each other, without the padding.
std::vector<Range> documents_of(const Samples& samples, Index position, const Batch& row) {
  Index end = samples.seq_len();
  if (const PackedRecords* records = samples.records()) {
    end = 0;
    for (const Range record : (*records)[samples.sample_at(position)]) end += record.size() - 1;
  }
  std::vector<Range> documents = {{0, 1}};
  for (Index place = 1; place < end; ++place) {
    if (row.positions[place] != row.positions[place - 1] + 1) documents.push_back({place, place});
    ++documents.back().end;
  }
  return documents;
}

// A causal target is marked where it stands in the text. A masked one is marked by what hides it.
std::string sample_text(const Blend& data, Index position, const Model& model) {
  Batch row;
  data.read({position, position + 1}, row);
  const auto [source, own_position] = data.at(position);
  const std::vector<Range> documents = documents_of(source.samples, own_position, row);
  const bool is_causal = model.network.objective.data != Objective::Data::masked_tokens;
  std::string text;
  Index record_begin = 0;
  for (const Range& document : documents) {
    const std::int8_t preference = row.preferences[document.begin];
    if (preference >= 0) record_begin = document.begin;
    text += fmt::format("--- sample {}, places {} to {}{}{}\n", position + 1, document.begin,
                        document.end - 1,
                        preference > 0   ? ", chosen"
                        : preference < 0 ? ", rejected"
                                         : "",
                        data.has_weights() ? ", from " + source.name : "");
    StreamDecoder decoder(*model.vocabulary.tokenizer);
    bool is_marked = false;
    const auto add = [&](TokenId id, bool counts) {
      if (std::exchange(is_marked, counts) != counts) text += counts ? "⟦" : "⟧";
      text += printable(decoder.push(id));
    };
    // A rejected answer is shown after the prompt that it shares.
    const Index shared = row.positions[document.begin];
    for (const TokenId id : std::span(row.inputs).subspan(record_begin, shared)) add(id, false);
    if (is_causal) add(row.inputs[document.begin], false);
    // The last target of a pair's document is not of that document.
    for (Index place = document.begin; place < document.end - std::abs(preference); ++place) {
      add((is_causal ? row.targets : row.inputs)[place], row.weights[place] > 0);
    }
    text += decoder.finish() + (is_marked ? "⟧\n" : "\n");
  }
  const Index padding = source.samples.seq_len() - documents.back().end;
  if (padding > 0)
    text += fmt::format("--- sample {}, {} of padding\n", position + 1, counted(padding, "place"));
  return text + '\n';
}

Json sample_json(const Blend& data, Index position) {
  Batch row;
  data.read({position, position + 1}, row);
  Json sample = {{"inputs", row.inputs},
                 {"targets", row.targets},
                 {"counted", std::vector<bool>(row.weights.begin(), row.weights.end())},
                 {"positions", row.positions}};
  if (row.preferences.front() != 0) sample["preferences"] = row.preferences;
  if (data.has_weights()) sample["source"] = data.at(position).source.name;
  return sample;
}

// In one pass over each source.
Index counted_tokens(const Blend& data) {
  Index sum = 0;
  for (const Source& source : data.sources()) {
    sum += source.samples.counted_tokens({0, source.samples.count()});
  }
  return sum;
}

Json totals_json(const Blend& data) {
  Json totals = {{"tokens", data.tokens()},
                 {"counted_tokens", counted_tokens(data)},
                 {"samples", data.count()}};
  if (const RecordTotals packed = record_totals(data); packed.records > 0) {
    totals["records"] = packed.records;
    totals["cut_records"] = packed.cut_records;
    totals["padding"] = packed.padding;
  }
  return totals;
}

Json sources_json(const Blend& data, Index run_samples) {
  const std::vector<double> epochs = epochs_by_source(data, run_samples);
  Json sources;
  for (std::size_t i = 0; i < epochs.size(); ++i) {
    const Source& source = data.sources()[i];
    sources.push_back({{"name", source.name},
                       {"share", data.shares()[i]},
                       {"tokens", source.samples.tokens().size()},
                       {"samples", source.samples.count()},
                       {"epochs", epochs[i]}});
  }
  return sources;
}

std::string totals_text(std::string_view name, const Blend& data) {
  const Index packed = record_totals(data).samples;
  std::string samples = describe_packing(data);
  if (packed == 0) {
    samples = counted(data.count(), "sample");
  } else if (packed < data.count()) {
    samples += ", and " + counted(data.count() - packed, "other sample");
  }
  return fmt::format("{:<12}{}, of which {} count; {}\n", name, counted(data.tokens(), "token"),
                     format_count(counted_tokens(data)), samples);
}

int run(const Options& options, const Context& context) {
  in_range("--samples", options.samples, Index{0}, Index{1} << 20);
  const Config given = with_fitted_seq_len(load_config(options.arguments), DataUse::training,
                                           context.registry, context.world.reporter());
  const Model model = outline_model(model_spec(given), context.registry, context.world.reporter());
  const TrainingData data = open_training_data(data_spec(given), model, context.world.reporter());
  const Config config = with_steps_for(given, data.train.count());
  const Index run_samples = config.train.steps * config.train.global_batch;
  const Index shown = std::min(options.samples, data.train.count());

  if (options.json) {
    Json json = {{"packing", packing_names(data.train)},
                 {"seq_len", config.data.seq_len},
                 {"steps", config.train.steps},
                 {"train", totals_json(data.train)},
                 {"validation", data.validation ? totals_json(*data.validation) : Json()},
                 {"samples", Json::array()}};
    for (Index position = 0; position < shown; ++position)
      json["samples"].push_back(sample_json(data.train, position));
    if (data.train.has_weights()) json["sources"] = sources_json(data.train, run_samples);
    fmt::print("{}\n", json_text(json));
    return 0;
  }
  for (Index position = 0; position < shown; ++position)
    fmt::print("{}", sample_text(data.train, position, model));
  if (shown > 0) fmt::print("The tokens between ⟦ and ⟧ count in the loss.\n");
  fmt::print("{:<12}{}, in samples of {}\n", "packing", packing_names(data.train),
             counted(config.data.seq_len, "token"));
  fmt::print("{}{}", totals_text("train", data.train), source_table(data.train, run_samples));
  if (data.validation) fmt::print("{}", totals_text("validation", *data.validation));
  fmt::print("{:<12}{} of {}, which is {:.2f} epochs\n", "run", counted(config.train.steps, "step"),
             counted(config.train.global_batch, "sample"),
             static_cast<double>(run_samples) / data.train.count());
  return 0;
}

}  // namespace

Command preview_command() {
  const auto options = std::make_shared<Options>();
  return {.name = "preview",
          .summary = "Show the first samples as the model sees them, and the data's totals",
          .example =
              "plait preview model.pretrained=HuggingFaceTB/SmolLM2-135M-Instruct "
              "data.train=chats.jsonl",
          .flags = {config_flag(options->arguments),
                    {"--samples", &options->samples, "How many to show"},
                    {"--json", &options->json, "Print one JSON object, with ids in place of text"}},
          .run = [options](const Context& context) { return run(*options, context); }};
}

}  // namespace plait
