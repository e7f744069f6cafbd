#pragma once

// `train.sample_prompts`: greedy answers from the weights that are being trained.

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "launcher/generation/batches.h"
#include "launcher/run/run_folder.h"
#include "launcher/run/samples_file.h"
#include "launcher/training/training_data.h"

namespace plait {

// The prompts, as `generate` would make them for this run's checkpoints.
class SamplePrompts {
 public:
  // A layout that cannot generate gets a warning and no prompts, since a run resumes on any layout.
  SamplePrompts(const Config& config, const Model& model, const TrainingData& data,
                const Layout& layout, const std::optional<RunFolder>& folder,
                const Reporter& reporter);

  bool empty() const { return request_.prompts.empty(); }
  // Collective. Refuses unless the KV caches fit beside the `training` program.
  void require_room_beside(const Program& training, const Workload& workload, const Device& device,
                           ProcessGroup& world) const;

 private:
  friend class SampleDecoder;

  Program compile(const Workload& training, const PromptBatch& batch, int rank) const;

  std::string key_;
  std::vector<std::string> texts_;
  const Tokenizer& tokenizer_;
  GenerationRequest request_;
};

// Every data rank answers every prompt, so that ZeRO-3's all-gathers and the experts' all-to-alls
// find all their ranks.
class SampleDecoder {
 public:
  // Make it before the `training` executor first runs. The references must outlive it.
  SampleDecoder(const SamplePrompts& prompts, const Workload& workload, const Executor& training);

  // Collective.
  std::vector<SampleAnswer> answer(ProcessGroup& world);

 private:
  const SamplePrompts& prompts_;
  std::vector<PromptBatch> batches_;
  std::deque<Executor> executors_;  // By batch.
  std::deque<Generator> generators_;
};

}  // namespace plait
