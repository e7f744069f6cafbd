#include "launcher/generation/generate.h"

#include <algorithm>
#include <cstdio>
#include <memory>
#include <utility>

#include "core/error.h"
#include "core/file.h"
#include "core/units.h"
#include "data/json.h"
#include "data/weights/safetensors.h"
#include "launcher/commands/command.h"
#include "launcher/commands/flag_values.h"
#include "launcher/generation/chat.h"
#include "launcher/generation/prompts.h"
#include "launcher/training/compute.h"
#include "launcher/training/workload.h"

namespace plait {
namespace {

constexpr Index default_new_tokens = 64;
constexpr Index default_reply_tokens = 1024;
constexpr Index default_conversation_tokens = 8192;
constexpr Index max_positions = Index{1} << 24;

struct Options {
  std::vector<std::string> arguments;
  std::vector<std::string> prompts;
  std::vector<std::string> prompt_ids;
  bool chat = false;
  std::vector<std::string> system;
  std::optional<Index> max_new_tokens;
  Sampling sampling;
  std::optional<Index> seed;
  bool ignore_eos = false;
  std::filesystem::path logits_file;
  bool json = false;

  bool is_interactive() const { return chat && prompts.empty(); }
  Index usual_new_tokens() const { return chat ? default_reply_tokens : default_new_tokens; }
};

void check(const Options& options) {
  if (options.system.size() > (options.chat ? 1 : 0))
    refuse("Give --system once, and with --chat.");
  if (options.chat && !options.prompt_ids.empty())
    refuse("--chat takes texts. Use --prompt, not --prompt-ids.");
  if (options.is_interactive() && !options.logits_file.empty())
    refuse("--logits needs a --prompt.");
  if (!options.chat && options.prompts.empty() == options.prompt_ids.empty()) {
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

Conversation opening_of(const Options& options) {
  Conversation conversation;
  for (const std::string& text : options.system) conversation.add("system", text);
  return conversation;
}

std::vector<TokenId> stop_tokens_of(const Options& options, const Model& model) {
  if (options.ignore_eos) return {};
  std::vector<TokenId> ids = model.vocabulary.ends.stop_tokens;
  if (!options.chat) return ids;
  if (const auto end = model.vocabulary.chat_template()->end_of_turn(*model.vocabulary.tokenizer))
    ids.push_back(*end);
  return ids;
}

std::vector<TokenIds> prompts_of(const Options& options, const Model& model) {
  if (!options.chat) return plain_prompts(options.prompts, options.prompt_ids, model);
  const auto chat_template = model.vocabulary.chat_template();
  std::vector<TokenIds> prompts;
  for (const std::string& text : options.prompts) {
    Conversation conversation = opening_of(options);
    conversation.add("user", text);
    prompts.push_back(prompt_of(conversation, *chat_template, model));
  }
  return prompts;
}

// Fresh weights do not depend on how many positions there are, so a model whose config leaves
// that open gets as many as the request needs.
Model load_for(ModelSpec spec, const Options& options, const Context& context) {
  World& world = context.world;
  spec.network.seq_len = 1;
  spec.network.distill.teacher.reset();
  Model model = load_model(spec, context.registry, world.reporter(), &world.group());
  if (model.origin.model || spec.network.request.has("max_positions")) return model;
  Index longest = default_conversation_tokens;
  if (!options.is_interactive()) {
    longest = std::ranges::max(prompts_of(options, model), {}, &TokenIds::size).size();
  }
  const Index added =
      std::min(options.max_new_tokens.value_or(options.usual_new_tokens()), max_positions);
  spec.network.request["max_positions"] =
      static_cast<int>(std::min(longest + added, max_positions));
  return {model.origin, model.vocabulary,
          load_network(spec.network, model.origin, model.vocabulary, context.registry, {},
                       &world.group())};
}

Index new_tokens_for(const Options& options, const std::vector<TokenIds>& prompts,
                     const Model& model) {
  const Index positions =
      model.network.max_sequence > 0 ? model.network.max_sequence : max_positions;
  const Index longest = std::ranges::max(prompts, {}, &TokenIds::size).size();
  const Index wanted = std::max<Index>(1, options.max_new_tokens.value_or(1));
  // The last new token is never fed back, and so needs no position.
  const Index room = positions - longest + 1;
  if (wanted > room) {
    refuse("A prompt of {} tokens and {} new ones exceed the model's {} positions. {}", longest,
           wanted, positions,
           room > 0 ? fmt::format("Use --max-new-tokens {} or fewer.", room) : "Shorten it.");
  }
  return options.max_new_tokens.value_or(std::min(options.usual_new_tokens(), room));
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

// A safetensors matrix for each prompt.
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

// Shows texts on standard output: the first as it grows, and the others once they are whole.
class TextPrinter {
 public:
  TextPrinter(const Tokenizer& tokenizer, const GenerationRequest& request, bool shows_prompts)
      : tokenizer_(tokenizer),
        request_(request),
        shows_prompts_(shows_prompts),
        decoder_(tokenizer, !shows_prompts) {}

  // The first prompt's next token.
  void add(TokenId id) {
    if (!std::exchange(has_started_, true)) {
      if (request_.prompts.size() > 1) fmt::print("--- {} ---\n", prompt_ + 1);
      const TokenIds& prompt = request_.prompts[prompt_];
      const bool skips_start = prompt.front() == tokenizer_.traits().start_token;
      const std::size_t first = shows_prompts_ ? (skips_start ? 1 : 0) : prompt.size();
      for (const TokenId known : std::span(prompt).subspan(first)) show(known);
    }
    if (std::ranges::count(request_.stop_tokens, id) == 0) show(id);
    std::fflush(stdout);
  }

  // Takes every prompt's new tokens.
  void finish(const std::vector<TokenIds>& ids) {
    end_text();
    for (prompt_ = 1; prompt_ < ids.size(); ++prompt_) {
      for (const TokenId id : ids[prompt_]) add(id);
      end_text();
    }
    std::fflush(stdout);
  }

 private:
  void show(TokenId id) { fmt::print("{}", decoder_.push(id)); }

  void end_text() {
    fmt::print("{}\n", decoder_.finish());
    decoder_ = StreamDecoder(tokenizer_, !shows_prompts_);
    has_started_ = false;
  }

  const Tokenizer& tokenizer_;
  const GenerationRequest& request_;
  bool shows_prompts_;
  StreamDecoder decoder_;
  std::size_t prompt_ = 0;
  bool has_started_ = false;
};

// `unshown` ids are left out of the texts.
void report(const Generation& result, const Tokenizer& tokenizer,
            const std::vector<TokenId>& unshown, bool as_json) {
  Index tokens = 0;
  std::vector<std::string> texts;
  for (const TokenIds& ids : result.ids) {
    tokens += std::ssize(ids);
    StreamDecoder decoder(tokenizer, /*continues_prompt=*/true);
    std::string& text = texts.emplace_back();
    for (const TokenId id : ids)
      text += std::ranges::count(unshown, id) > 0 ? "" : decoder.push(id);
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

Index conversation_capacity(const DataConfig& data, const Model& model) {
  const Index wanted = !data.fits_seq_len ? data.seq_len
                                          : std::min<Index>(default_conversation_tokens,
                                                            model.network.config.max_positions);
  return model.network.max_sequence > 0 ? std::min(wanted, model.network.max_sequence) : wanted;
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
  const Model model = load_for(model_spec(config), options, context);
  warn_if_untrained(model.origin, world.reporter());

  Sampling sampling = options.sampling;
  sampling.seed = options.seed.value_or(config.train.seed);
  GenerationRequest request{.sampling = sampling, .stop_tokens = stop_tokens_of(options, model)};
  if (!options.is_interactive()) {
    request.prompts = prompts_of(options, model);
    request.max_new_tokens = new_tokens_for(options, request.prompts, model);
  }
  const Layout layout =
      generation_layout(config.parallel, world.size(), model.network.config, config.keys);
  const Compute compute = open_compute(config.train, config.keys, world, Use::generation);
  Device& device = *compute.device;
  const Inference inference{
      make_workload(config, model.network, layout, compute.precision, hardware_of(device)),
      model.network.weights, device, world};

  if (options.is_interactive()) {
    Chat chat(
        inference, model,
        {opening_of(options), conversation_capacity(config.data, model),
         options.max_new_tokens.value_or(default_reply_tokens), sampling, request.stop_tokens});
    converse(chat, options.json, world);
    return 0;
  }
  if (request.max_new_tokens == 0) {
    const auto logits = logits_of_prompts(inference, request.prompts);
    if (world.rank() == 0) write_logits(options.logits_file, logits, model.network.config.vocab);
    return 0;
  }

  TextPrinter printer(*model.vocabulary.tokenizer, request, /*shows_prompts=*/!options.chat);
  std::vector<std::vector<float>> logits(request.prompts.size());
  if (world.rank() == 0 && !options.json) {
    request.listener = [&](Index prompt, TokenId id) {
      if (prompt == 0) printer.add(id);
    };
  }
  if (world.rank() == 0 && keeps_logits) {
    request.logits_listener = [&](Index prompt, std::span<const float> row) {
      logits[prompt].insert(logits[prompt].end(), row.begin(), row.end());
    };
  }
  const Generation result = generate(inference, request);
  if (world.rank() != 0) return 0;
  if (keeps_logits) write_logits(options.logits_file, logits, model.network.config.vocab);
  if (!options.json) printer.finish(result.ids);
  report(result, *model.vocabulary.tokenizer,
         options.chat ? request.stop_tokens : std::vector<TokenId>(), options.json);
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
      .flags =
          {config_flag(options->arguments),
           {"--prompt", &options->prompts, "A text to continue. Repeat it for a batch"},
           {"--prompt-ids", &options->prompt_ids, "A prompt as token ids, such as 1,2,3"},
           {"--chat", &options->chat,
            "Answer each --prompt through the chat template. With no --prompt, chat"},
           {"--system", &options->system, "With --chat: the system prompt"},
           {"--max-new-tokens", &options->max_new_tokens,
            "For each prompt. Default: 64, or 1,024 with --chat, if there are positions for them"},
           {"--temperature", &sampling.temperature, "0 takes the likeliest token"},
           {"--top-k", &sampling.top_k, "Draw among so many likeliest tokens. 0: all"},
           {"--top-p", &sampling.top_p, "Draw among the fewest with this total probability"},
           {"--seed", &options->seed, "The seed for sampling. Default: train.seed"},
           {"--ignore-eos", &options->ignore_eos, "Go on after end-of-text"},
           {"--logits", &options->logits_file,
            "Save each new token's logits as safetensors, or with no new tokens the prompts'"},
           {"--json", &options->json, "Print one JSON object"}},
      .ranks = Command::Ranks::all,
      .run = [options](const Context& context) { return run(*options, context); }};
}

}  // namespace plait
