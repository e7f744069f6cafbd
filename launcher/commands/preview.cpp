#include <memory>
#include <numeric>

#include "core/error.h"
#include "core/units.h"
#include "data/json.h"
#include "launcher/commands/all_commands.h"
#include "launcher/commands/flag_values.h"
#include "launcher/config/keys.h"
#include "launcher/run/notices.h"
#include "launcher/training/training_data.h"

namespace plait {
namespace {

struct Options {
  std::vector<std::string> arguments;
  Index samples = 2;
  bool json = false;
};

// A terminal would obey control characters, so all but line ends and tabs are spelled out.
std::string printable(std::string_view text) {
  std::string shown;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const auto byte = [&](std::size_t at) { return static_cast<unsigned char>(text[at]); };
    const bool is_high_control = byte(i) == 0xC2 && i + 1 < text.size() && byte(i + 1) < 0xA0;
    if (is_high_control) ++i;
    const bool is_control =
        is_high_control || byte(i) == 0x7F || (byte(i) < ' ' && text[i] != '\n' && text[i] != '\t');
    shown += is_control ? fmt::format("\\x{:02x}", byte(i)) : std::string(1, text[i]);
  }
  return shown;
}

class MarkedText {
 public:
  explicit MarkedText(const Tokenizer& tokenizer) : decoder_(tokenizer) {}

  void add(TokenId id, bool counts) {
    if (std::exchange(counts_, counts) != counts) text_ += counts ? "⟦" : "⟧";
    text_ += printable(decoder_.push(id));
  }
  std::string finish() && { return text_ + decoder_.finish() + (counts_ ? "⟧\n" : "\n"); }

 private:
  StreamDecoder decoder_;
  std::string text_;
  bool counts_ = false;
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
    if (!row.positions.empty() && row.positions[place] == 0) documents.push_back({place, place});
    ++documents.back().end;
  }
  return documents;
}

// A causal target is marked where it stands in the text. A masked one is marked by what hides it.
std::string sample_text(const Samples& samples, Index position, const Model& model) {
  Batch row;
  samples.read({position, position + 1}, row);
  const std::vector<Range> documents = documents_of(samples, position, row);
  const bool is_causal = model.objective == Objective::causal;
  std::string text;
  for (const Range& document : documents) {
    text += fmt::format("--- sample {}, places {} to {}\n", position + 1, document.begin,
                        document.end - 1);
    MarkedText marked(*model.tokenizer);
    if (is_causal) marked.add(row.inputs[document.begin], false);
    for (Index place = document.begin; place < document.end; ++place) {
      marked.add((is_causal ? row.targets : row.inputs)[place], row.weights[place] > 0);
    }
    text += std::move(marked).finish();
  }
  const Index padding = samples.seq_len() - documents.back().end;
  if (padding > 0)
    text += fmt::format("--- sample {}, {} of padding\n", position + 1, counted(padding, "place"));
  return text + '\n';
}

Json sample_json(const Samples& samples, Index position) {
  Batch row;
  samples.read({position, position + 1}, row);
  if (row.positions.empty()) {
    row.positions.resize(row.inputs.size());
    std::iota(row.positions.begin(), row.positions.end(), 0);
  }
  return {{"inputs", row.inputs},
          {"targets", row.targets},
          {"counted", std::vector<bool>(row.weights.begin(), row.weights.end())},
          {"positions", row.positions}};
}

Json totals_json(const Samples& samples) {
  Json totals = {{"tokens", samples.tokens().size()},
                 {"counted_tokens", samples.counted_tokens({0, samples.count()})},
                 {"samples", samples.count()}};
  if (const PackedRecords* records = samples.records()) {
    totals["records"] = records->records();
    totals["cut_records"] = records->cut_records();
    totals["padding"] = samples.count() * samples.seq_len() - records->filled_places();
  }
  return totals;
}

std::string totals_text(std::string_view name, const Samples& samples) {
  return fmt::format("{:<12}{}, of which {} count; {}\n", name,
                     counted(samples.tokens().size(), "token"),
                     format_count(samples.counted_tokens({0, samples.count()})),
                     samples.records() != nullptr ? describe_packing(samples)
                                                  : counted(samples.count(), "sample"));
}

int run(const Options& options, const Context& context) {
  in_range("--samples", options.samples, Index{0}, Index{1} << 20);
  const Config given = load_config(options.arguments);
  ModelSpec spec = model_spec(given);
  spec.needs_weights = false;
  const Model model = load_model(spec, context.registry, progress_printer());
  const TrainingData data = open_training_data(given, model, context.world);
  const Config config = with_steps_for(given, data.train.count());
  const Index shown = std::min(options.samples, data.train.count());

  if (options.json) {
    Json json = {{"packing", name_of(data.train.packing())},
                 {"steps", config.train.steps},
                 {"train", totals_json(data.train)},
                 {"validation", data.validation ? totals_json(*data.validation) : Json()},
                 {"samples", Json::array()}};
    for (Index position = 0; position < shown; ++position)
      json["samples"].push_back(sample_json(data.train, position));
    fmt::print("{}\n", json.dump());
    return 0;
  }
  for (Index position = 0; position < shown; ++position)
    fmt::print("{}", sample_text(data.train, position, model));
  if (shown > 0) fmt::print("The tokens between ⟦ and ⟧ count in the loss.\n");
  fmt::print("{:<12}{}, in samples of {}\n", "packing", name_of(data.train.packing()),
             counted(config.data.seq_len, "token"));
  fmt::print("{}", totals_text("train", data.train));
  if (data.validation) fmt::print("{}", totals_text("validation", *data.validation));
  fmt::print(
      "{:<12}{} of {}, which is {:.2f} epochs\n", "run", counted(config.train.steps, "step"),
      counted(config.train.global_batch, "sample"),
      static_cast<double>(config.train.steps) * config.train.global_batch / data.train.count());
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
          .flags = {{"CONFIG", &options->arguments,
                     "An optional YAML file, then any section.key=value"},
                    {"--samples", &options->samples, "How many to show"},
                    {"--json", &options->json, "Print one JSON object, with ids in place of text"}},
          .run = [options](const Context& context) { return run(*options, context); }};
}

}  // namespace plait
