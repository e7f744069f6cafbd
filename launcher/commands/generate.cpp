#include "launcher/generation/generate.h"

#include <memory>

#include "core/error.h"
#include "core/file.h"
#include "core/units.h"
#include "data/json.h"
#include "data/weights/safetensors.h"
#include "data/words.h"
#include "launcher/commands/all_commands.h"
#include "launcher/commands/flag_values.h"
#include "launcher/generation/text_printer.h"
#include "launcher/run/notices.h"

namespace plait {
namespace {

constexpr Index default_new_tokens = 64;
constexpr Index max_positions = Index{1} << 24;

struct Options {
  std::vector<std::string> arguments;
  std::vector<std::string> prompts;
  std::vector<std::string> prompt_ids;
  std::optional<Index> max_new_tokens;
  Sampling sampling;
  std::optional<Index> seed;
  bool ignore_eos = false;
  std::filesystem::path logits_file;
  bool json = false;
};

void check(const Options& options) {
  if (options.prompts.empty() == options.prompt_ids.empty()) {
    refuse("Give either --prompt TEXT or --prompt-ids 1,2,3. Repeat it for a batch.");
  }
  const Sampling& sampling = options.sampling;
  if (sampling.temperature < 0) refuse("--temperature is {}. Use 0 or more.", sampling.temperature);
  if (sampling.top_k < 0) refuse("--top-k is {}. Use 1 or more, or 0 for all.", sampling.top_k);
  if (sampling.top_p <= 0 || sampling.top_p > 1) {
    refuse("--top-p is {}. Use a number above 0 and at most 1.", sampling.top_p);
  }
  if (options.max_new_tokens.value_or(1) < (options.logits_file.empty() ? 1 : 0)) {
    refuse("--max-new-tokens is {}. Use 1 or more, or 0 with --logits.", *options.max_new_tokens);
  }
}

TokenIds parse_ids(std::string_view list) {
  TokenIds ids;
  constexpr std::string_view separators = "[], \t\r\n";
  for (auto start = list.find_first_not_of(separators); start != std::string_view::npos;) {
    const std::size_t end = list.find_first_of(separators, start);
    const std::string_view word = list.substr(start, end - start);
    const Index id = parse_integer(word).value_or(-1);
    if (id < 0 || !std::in_range<TokenId>(id)) {
      refuse("--prompt-ids has '{:.40}', which is not a token id. Write them as 1,2,3.", word);
    }
    ids.push_back(static_cast<TokenId>(id));
    start = list.find_first_not_of(separators, end);
  }
  if (ids.empty()) refuse("--prompt-ids is empty. Write them as 1,2,3.");
  return ids;
}

std::vector<TokenIds> prompts_of(const Options& options, const Model& model) {
  std::vector<TokenIds> prompts(options.prompt_ids.size());
  std::ranges::transform(options.prompt_ids, prompts.begin(), parse_ids);
  for (const std::string& text : options.prompts) {
    TokenIds& ids = prompts.emplace_back(model.tokenizer->encode_prompt(text));
    // An empty prompt stands for the start of a document.
    if (ids.empty() && model.tokens.start) ids = {*model.tokens.start};
    if (ids.empty() && !model.stop_tokens.empty()) ids = {model.stop_tokens.front()};
    if (ids.empty() && model.document_end) ids = {*model.document_end};
    if (ids.empty()) refuse("--prompt is empty, and the model has no start token. Give some text.");
  }
  for (std::size_t number = 0; number < prompts.size(); ++number) {
    if (const TokenId id = std::ranges::max(prompts[number]); id >= model.config.vocab) {
      refuse("Prompt {} has the token id {}, but the model's vocabulary has only {} ids.",
             number + 1, id, model.config.vocab);
    }
  }
  return prompts;
}

// Fresh weights do not depend on how many positions there are, so a model whose config leaves
// that open gets as many as the request needs.
Model load_for(const Config& config, const Options& options, const Context& context) {
  ModelSpec spec = model_spec(config);
  spec.seq_len = 1;
  const Progress progress = progress_reporter(context.world);
  Model model = load_model(spec, context.registry, progress);
  if (config.model.pretrained || config.model.architecture || config.model.max_positions)
    return model;
  const Index longest = std::ranges::max(prompts_of(options, model), {}, &TokenIds::size).size();
  const Index added = std::min(options.max_new_tokens.value_or(default_new_tokens), max_positions);
  spec.request.max_positions = std::min(longest + added, max_positions);
  return load_model(spec, context.registry, progress);
}

Index new_tokens_for(const Options& options, const std::vector<TokenIds>& prompts,
                     const Model& model) {
  const Index positions = model.max_sequence > 0 ? model.max_sequence : max_positions;
  const Index longest = std::ranges::max(prompts, {}, &TokenIds::size).size();
  const Index wanted = std::max<Index>(1, options.max_new_tokens.value_or(1));
  // The last new token is never fed back, and so needs no position.
  const Index room = positions - longest + 1;
  if (wanted > room) {
    refuse("A prompt of {} tokens and {} new ones exceed the model's {} positions. {}", longest,
           wanted, positions,
           room > 0 ? fmt::format("Use --max-new-tokens {} or fewer.", room) : "Shorten it.");
  }
  return options.max_new_tokens.value_or(std::min(default_new_tokens, room));
}

// An earlier run's logits may be replaced, but no other file of the user's.
void require_room_for_logits(const std::filesystem::path& path) {
  require_writable("--logits", path);
  if (std::error_code ignored; !is_regular_file(path, ignored)) return;
  const InputFile file(path);
  constexpr Index length_bytes = 8;
  constexpr std::string_view opening = R"({"0":)";
  const bool holds_logits = file.size() >= length_bytes + std::ssize(opening) &&
                            file.read(length_bytes, opening.size()) == opening;
  if (file.size() > 0 && !holds_logits) {
    refuse("--logits is {}, which exists and holds no logits. Name another file.", path.string());
  }
}

void write_logits(const std::filesystem::path& path, const std::vector<std::vector<float>>& logits,
                  Index vocabulary) {
  std::vector<SafetensorsWriter::Entry> entries;
  entries.reserve(logits.size());
  for (const std::vector<float>& rows : logits) {
    entries.push_back(
        {std::to_string(entries.size()), DType::f32, {std::ssize(rows) / vocabulary, vocabulary}});
  }
  SafetensorsWriter file(path, std::move(entries));
  for (const std::vector<float>& rows : logits) file.append(rows);
  file.commit();
}

void report(const Generation& result, const Tokenizer& tokenizer, bool as_json) {
  Index tokens = 0;
  std::vector<std::string> texts;
  for (const TokenIds& ids : result.ids) {
    tokens += std::ssize(ids);
    StreamDecoder decoder(tokenizer, /*continues_prompt=*/true);
    std::string& text = texts.emplace_back();
    for (const TokenId id : ids) text += decoder.push(id);
    text += decoder.finish();
  }
  const double tokens_per_s = static_cast<double>(tokens) / result.seconds;
  if (as_json) {
    const Json json = {{"ids", result.ids},
                       {"text", texts},
                       {"tokens_per_s", tokens_per_s},
                       {"seconds", result.seconds},
                       {"prompt_seconds", result.prompt_seconds},
                       {"peak_memory_bytes", result.peak_memory_bytes}};
    fmt::print("{}\n", json.dump());
  } else {
    fmt::print(stderr, "{} tokens in {:.2f} s, {:.1f} tokens/s, peak memory {}\n", tokens,
               result.seconds, tokens_per_s, format_bytes(result.peak_memory_bytes));
  }
}

int run(const Options& options, const Context& context) {
  check(options);
  World& world = context.world;
  const Config config = load_config(options.arguments);
  world.set_timeout(config.parallel.timeout_s);
  const bool keeps_logits = !options.logits_file.empty();
  if (keeps_logits && world.size() > config.parallel.tensor) {
    refuse("--logits needs all {} ranks to be tensor ranks. Set parallel.tensor.size.",
           world.size());
  }
  if (keeps_logits && world.rank() == 0) require_room_for_logits(options.logits_file);
  const Model model = load_for(config, options, context);
  tell_user(world, inference_notes(config, model));

  GenerationRequest request{.prompts = prompts_of(options, model), .sampling = options.sampling};
  request.max_new_tokens = new_tokens_for(options, request.prompts, model);
  if (request.max_new_tokens == 0) {
    const auto logits = logits_of_prompts(config, model, request.prompts, world);
    if (world.rank() == 0) write_logits(options.logits_file, logits, model.config.vocab);
    return 0;
  }
  request.sampling.seed = options.seed.value_or(config.train.seed);
  if (!options.ignore_eos) request.stop_tokens = model.stop_tokens;

  TextPrinter printer(*model.tokenizer, request);
  std::vector<std::vector<float>> logits(request.prompts.size());
  if (world.rank() == 0) {
    request.listener = [&](Index prompt, TokenId id, std::span<const float> row) {
      if (prompt == 0 && !options.json) printer.add(id);
      if (keeps_logits) logits[prompt].insert(logits[prompt].end(), row.begin(), row.end());
    };
  }
  const Generation result = generate(config, model, request, world);
  if (world.rank() != 0) return 0;
  if (keeps_logits) write_logits(options.logits_file, logits, model.config.vocab);
  if (!options.json) printer.finish(result.ids);
  report(result, *model.tokenizer, options.json);
  return 0;
}

}  // namespace

Command generate_command() {
  const auto options = std::make_shared<Options>();
  Sampling& sampling = options->sampling;
  return {
      .name = "generate",
      .summary = "Continue prompts with a model",
      .example =
          "plait generate model.pretrained=openai-community/gpt2 --prompt 'Once upon a time'",
      .flags = {{"CONFIG", &options->arguments,
                 "An optional YAML file, then any section.key=value"},
                {"--prompt", &options->prompts, "A text to continue. Repeat it for a batch"},
                {"--prompt-ids", &options->prompt_ids, "The same as token ids: 1,2,3"},
                {"--max-new-tokens", &options->max_new_tokens,
                 "For each prompt. Default: 64, or as many as the model has positions for"},
                {"--temperature", &sampling.temperature, "0 takes the likeliest token"},
                {"--top-k", &sampling.top_k, "Draw among so many likeliest tokens. 0: all"},
                {"--top-p", &sampling.top_p, "Draw among the fewest with this total probability"},
                {"--seed", &options->seed, "Of the draws. Default: train.seed"},
                {"--ignore-eos", &options->ignore_eos, "Go on after end-of-text"},
                {"--logits", &options->logits_file,
                 "Save each new token's logits as safetensors, or with no new tokens the prompts'"},
                {"--json", &options->json, "Print one JSON object"}},
      .ranks = Command::Ranks::all,
      .run = [options](const Context& context) { return run(*options, context); }};
}

}  // namespace plait
