#include "launcher/training/sample_prompts.h"

#include <algorithm>
#include <memory>

#include "core/error.h"
#include "core/file.h"
#include "core/units.h"
#include "launcher/generation/output.h"
#include "launcher/generation/prompts.h"
#include "schedules/planning/fit.h"

namespace plait {
namespace {

// Fewer than `generate` allows, since training waits for them.
constexpr Index sample_reply_tokens = 256;

void require_room_for_samples(const RunFolder& folder, const std::string& key) {
  const std::filesystem::path file = folder.path() / samples_file_name;
  if (is_taken(file) && !(folder.held_a_run() && is_samples_file(file))) {
    refuse(
        "{}: {} is not from this run, and would be overwritten. Move it, or name another output.",
        key, file.string());
  }
}

}  // namespace

SamplePrompts::SamplePrompts(const Config& config, const Model& model, const TrainingData& data,
                             const Layout& layout, const std::optional<RunFolder>& folder,
                             const Reporter& reporter)
    : key_(config.keys.name("train.sample_prompts")),
      texts_(config.train.sample_prompts),
      tokenizer_(*model.vocabulary.tokenizer),
      request_{.sampling = {.temperature = 0},
               .rotary = model.network.config.rotary,
               .ends_at_nan = true} {
  if (texts_.empty()) return;
  if (!model.network.is_causal) {
    refuse(
        "{}: the model's attention looks at later tokens, so it cannot generate text. Leave it "
        "out.",
        key_);
  }
  if (layout.stages() > 1 || layout.context > 1) {
    reporter.warn(
        "{} is not answered in this job, since generation cannot run with {}. Try 'plait generate' "
        "on a checkpoint.",
        key_,
        layout.context > 1 ? "parallel.context.size above 1" : "a pipeline (parallel.pipeline)");
    return;
  }
  if (folder) require_room_for_samples(*folder, key_);

  const bool chat = std::ranges::any_of(data.train.sources(), [](const Source& source) {
    return source.samples.tokens().has_conversations();
  });
  PromptMaker maker(model, {.chat = chat});
  // A checkpoint also stops at whatever ends the texts that it was trained on.
  const std::vector<TokenId>& trained_ends = model.vocabulary.tokens.trained_ends;
  for (const std::string& text : texts_) {
    Prompt prompt =
        maker.of_text(text, fmt::format("{}: prompt {}", key_, request_.prompts.size() + 1));
    prompt.stop_tokens.insert(prompt.stop_tokens.end(), trained_ends.begin(), trained_ends.end());
    prompt.max_new_tokens = std::min(prompt.max_new_tokens, sample_reply_tokens);
    request_.prompts.push_back(std::move(prompt));
  }
  limit_new_tokens(request_.prompts, std::nullopt, model);
}

void SamplePrompts::require_room_beside(const Program& training, const Workload& workload,
                                        const Device& device, ProcessGroup& world) const {
  if (empty()) return;
  Program all = training;
  for (const PromptBatch& batch : batches_of(request_, device))
    all.memory_bytes += compile(workload, batch, world.rank()).memory_bytes;
  require_memory(
      all, device, world,
      fmt::format("{} takes {} of that. Give fewer prompts, or a smaller train.micro_batch.", key_,
                  format_bytes(all.memory_bytes - training.memory_bytes)));
}

Program SamplePrompts::compile(const Workload& training, const PromptBatch& batch, int rank) const {
  Workload workload = training;
  workload.lender = std::make_shared<const Workload>(training);
  return at_place(key_,
                  [&] { return compile_decoding(workload, shape_of(request_, batch), rank); });
}

SampleDecoder::SampleDecoder(const SamplePrompts& prompts, const Workload& workload,
                             const Executor& training)
    : prompts_(prompts), batches_(batches_of(prompts.request_, training.device())) {
  const GenerationRequest& request = prompts.request_;
  const int rank = training.group(world_group).rank();
  for (const PromptBatch& batch : batches_) {
    executors_.emplace_back(prompts.compile(workload, batch, rank), training);
    generators_.emplace_back(executors_.back(), shape_of(request, batch), request.sampling);
  }
}

std::vector<SampleAnswer> SampleDecoder::answer(ProcessGroup& world) {
  const GenerationRequest& request = prompts_.request_;
  std::vector<TokenIds> ids(request.prompts.size());
  for (std::size_t batch = 0; batch < batches_.size(); ++batch)
    decode_batch(generators_[batch], request, batches_[batch], ids, &world);
  std::vector<SampleAnswer> answers;
  answers.reserve(ids.size());
  for (std::size_t i = 0; i < ids.size(); ++i) {
    answers.push_back(
        {prompts_.texts_[i], new_text(request.prompts[i], ids[i], prompts_.tokenizer_), ids[i]});
  }
  return answers;
}

}  // namespace plait
