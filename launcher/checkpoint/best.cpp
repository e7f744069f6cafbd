#include "launcher/checkpoint/best.h"

#include <cmath>

#include "core/error.h"
#include "parallel/ranks/tree.h"

namespace plait {

BestCheckpoint::BestCheckpoint(const Config& config, const std::optional<Blend>& validation,
                               const CheckpointStore& store, ProcessGroup& ranks)
    : store_(store), is_kept_(config.checkpoint.keep_best) {
  if (validation) {
    std::vector<std::uint64_t> fingerprints;
    for (const Source& source : validation->sources()) {
      fingerprints.push_back(source.samples.tokens().fingerprint());
      ranks.make_progress();
    }
    fingerprint_ = joint_fingerprint(fingerprints);
  }
  if (!is_kept_) return;
  const std::string key = config.name("checkpoint.keep_best");
  if (!validation) refuse("{} needs a validation loss. Set data.validation, such as to 0.05.", key);
  const std::filesystem::path link = store.run() / best_link_name;
  if (exists(link) && !is_symlink(link)) {
    refuse("{} makes {} a link, but something else has that name. Move it away.", key,
           link.string());
  }
  lowest_ =
      broadcast(ranks, ranks.rank() == 0 ? store.link_best(fingerprint_).value_or(HUGE_VAL) : 0);
}

bool BestCheckpoint::note(std::optional<double> loss) {
  latest_ = loss && std::isfinite(*loss) ? loss : std::nullopt;
  if (!is_kept_ || !latest_ || *latest_ >= lowest_) return false;
  lowest_ = *latest_;
  return true;
}

void BestCheckpoint::describe(CheckpointInfo& info) const {
  info.validation_loss = latest_;
  info.validation_fingerprint = fingerprint_;
}

void BestCheckpoint::link() const {
  if (is_kept_) store_.link_best(fingerprint_);
}

}  // namespace plait
