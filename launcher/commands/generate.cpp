#include "launcher/generation/generate.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "core/error.h"
#include "launcher/commands/command.h"
#include "launcher/commands/flag_values.h"
#include "launcher/generation/chat.h"
#include "launcher/generation/output.h"
#include "launcher/generation/prompts.h"
#include "launcher/training/compute.h"
#include "launcher/training/workload.h"

namespace plait {
namespace {

constexpr Index default_conversation_tokens = 8192;

struct Options {
  std::vector<std::string> arguments;
  std::vector<std::string> prompts;
  std::vector<std::string> prompt_ids;
  std::filesystem::path prompts_file;
  bool chat = false;
  std::vector<std::string> system;
  std::filesystem::path tools_file;
  std::optional<Index> max_new_tokens;
  Sampling sampling;
  std::optional<Index> seed;
  bool ignore_eos = false;
  std::filesystem::path logits_file;
  bool json = false;

  bool is_interactive() const { return chat && prompts.empty() && prompts_file.empty(); }
};

void check(const Options& options) {
  const bool has_file = !options.prompts_file.empty();
  if (options.system.size() > (options.chat || has_file ? 1 : 0))
    refuse("Give --system once, and with --chat.");
  if (!options.tools_file.empty() && !options.chat && !has_file)
    refuse("Give --tools with --chat.");
  if (options.chat && !options.prompt_ids.empty())
    refuse("--chat takes texts. Use --prompt, not --prompt-ids.");
  if (options.is_interactive() && !options.logits_file.empty())
    refuse("--logits needs a --prompt.");
  const int sources =
      int{has_file} + int{!options.prompts.empty()} + int{!options.prompt_ids.empty()};
  if (sources != 1 && !options.is_interactive()) {
    refuse(
        "Give either --prompt TEXT or --prompt-ids 1,2,3, repeated for a batch, or --prompts "
        "FILE.");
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
  if (!options.tools_file.empty()) conversation.tools = read_tools(options.tools_file);
  return conversation;
}

std::vector<Prompt> prompts_of(const Options& options, const DataConfig& data, PromptMaker& maker) {
  std::vector<Prompt> prompts;
  const auto place = [&] { return fmt::format("Prompt {}", prompts.size() + 1); };
  if (!options.prompts_file.empty()) prompts = maker.of_file(options.prompts_file, data.records);
  for (const std::string& list : options.prompt_ids) prompts.push_back(maker.of_ids(list, place()));
  for (const std::string& text : options.prompts) prompts.push_back(maker.of_text(text, place()));
  const bool has_opening = !options.system.empty() || !options.tools_file.empty();
  if (has_opening && std::ranges::none_of(prompts, &Prompt::is_chat)) {
    refuse("{} has no conversations, so --system and --tools would do nothing. Add --chat.",
           options.prompts_file.string());
  }
  return prompts;
}

// Fresh weights do not depend on how many positions there are, so a model whose config leaves
// that open gets as many as the request needs.
Model load_for(const Config& config, const Options& options, const PromptOptions& prompting,
               const Context& context) {
  World& world = context.world;
  ModelSpec spec = model_spec(config);
  spec.network.seq_len = 1;
  spec.network.distill.teacher.reset();
  Model model = load_model(spec, context.registry, world.reporter(), &world.group());
  if (model.origin.model || spec.network.request.has("max_positions")) return model;
  const auto positions_for = [&](Index known, Index usual) {
    return known + std::min(options.max_new_tokens.value_or(usual), max_positions);
  };
  Index positions = 0;
  if (options.is_interactive()) {
    positions = positions_for(default_conversation_tokens, default_reply_tokens);
  } else {
    PromptMaker maker(model, prompting);
    for (const Prompt& prompt : prompts_of(options, config.data, maker))
      positions = std::max(positions, positions_for(std::ssize(prompt.ids), prompt.max_new_tokens));
  }
  spec.network.request["max_positions"] = static_cast<int>(std::min(positions, max_positions));
  return {model.origin, model.vocabulary,
          load_network(spec.network, model.origin, model.vocabulary, context.registry, {},
                       &world.group())};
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
  const PromptOptions prompting{options.chat, opening_of(options), options.ignore_eos};
  const Model model = load_for(config, options, prompting, context);
  warn_if_untrained(model.origin, world.reporter());

  Sampling sampling = options.sampling;
  sampling.seed = options.seed.value_or(config.train.seed);
  GenerationRequest request{.sampling = sampling, .rotary = model.network.config.rotary};
  PromptMaker maker(model, prompting);
  if (!options.is_interactive()) {
    request.prompts = prompts_of(options, config.data, maker);
    limit_new_tokens(request.prompts, options.max_new_tokens, model);
  }
  if (maker.ignores_tools()) {
    world.reporter().warn("the chat template has no place for tools, so the model does not see {}.",
                          options.tools_file.string());
  }
  if (keeps_logits && world.rank() == 0)
    require_memory_for_logits(request.prompts, model.network.config.vocab);
  const Layout layout =
      generation_layout(config.parallel, world.size(), model.network.config, config.keys);
  const Compute compute = open_compute(config.train, config.keys, world, Use::generation);
  Device& device = *compute.device;
  const Inference inference{
      make_workload(config, model.network, layout, compute.precision, compute.machine),
      model.network.weights, device, world};

  if (options.is_interactive()) {
    Chat chat(inference, model,
              {prompting.opening, conversation_capacity(config.data, model),
               options.max_new_tokens.value_or(default_reply_tokens), sampling,
               maker.stop_tokens(/*is_chat=*/true)});
    converse(chat, options.json, world);
    return 0;
  }
  if (options.max_new_tokens == 0) {
    const auto logits = logits_of_prompts(inference, request.prompts);
    if (world.rank() == 0) write_logits(options.logits_file, logits, model.network.config.vocab);
    return 0;
  }

  TextPrinter printer(*model.vocabulary.tokenizer, request.prompts);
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
  report(result, request.prompts, *model.vocabulary.tokenizer, options.json);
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
           {"--prompts", &options->prompts_file,
            "A file of records, or a text with a prompt on each line"},
           {"--chat", &options->chat,
            "Answer each --prompt through the chat template. With no --prompt, chat"},
           {"--system", &options->system, "With --chat: the system prompt"},
           {"--tools", &options->tools_file,
            "With --chat: a JSON list of the tools that the model may call"},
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
