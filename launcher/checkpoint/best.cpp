#include "launcher/checkpoint/best.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "parallel/ranks/tree.h"

namespace plait {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view link_name = "best";

// Empty if its index is damaged, or if it was not validated on that data.
std::optional<double> loss_on(std::uint64_t fingerprint, const fs::path& checkpoint) {
  try {
    const CheckpointInfo info = Checkpoint(checkpoint).info();
    return info.validation_fingerprint == fingerprint ? info.validation_loss : std::nullopt;
  } catch (const InputError&) {
    return std::nullopt;
  }
}

}  // namespace

BestCheckpoint::BestCheckpoint(bool is_kept, const KeyPlaces& keys,
                               const std::optional<Blend>& validation, const CheckpointStore& store,
                               ProcessGroup& ranks)
    : store_(store), ranks_(ranks), is_kept_(is_kept), lowest_(HUGE_VAL) {
  if (validation) {
    std::vector<std::uint64_t> fingerprints;
    for (const Source& source : validation->sources()) {
      fingerprints.push_back(source.samples.tokens().fingerprint());
      ranks.make_progress();
    }
    std::ranges::sort(fingerprints);  // The loss does not depend on the sources' order.
    fingerprint_ = joint_fingerprint(fingerprints);
  }
  if (!is_kept_) return;
  const std::string key = keys.name("checkpoint.keep_best");
  if (!validation) refuse("{} needs a validation loss. Set data.validation, such as to 0.05.", key);
  const fs::path link = store.run() / link_name;
  if (exists(link) && !is_symlink(link)) {
    refuse("{} makes {} a link, but something else has that name. Move it away.", key,
           link.string());
  }
}

void BestCheckpoint::recall(const std::function<double(const Checkpoint&)>& measure) {
  if (!is_kept_) return;
  std::optional<Index> on_other_data;
  if (ranks_.rank() == 0) on_other_data = store_.linked_step(link_name);
  if (on_other_data && loss_on(fingerprint_, store_.folder_of(*on_other_data))) {
    on_other_data.reset();
  }
  if (const std::optional<Index> step = broadcast(ranks_, on_other_data)) {
    std::string fault;
    if (const std::optional<Checkpoint> earlier = store_.open_intact(*step, fault)) {
      const double loss = measure(*earlier);
      measured_again_ = {*step, std::isnan(loss) ? HUGE_VAL : loss};
    }
  }
  recalled_ = broadcast(ranks_, ranks_.rank() == 0 ? search() : std::nullopt);
  if (recalled_) lowest_ = recalled_->loss;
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

void BestCheckpoint::link_recalled() const {
  if (!is_kept_) return;
  // It stays the best on its own data, so a link of its own keeps it from being pruned.
  if (measured_again_) {
    const Index step = measured_again_->step;
    store_.link(fmt::format("{}-{}", link_name, checkpoint_name(step)), step);
  }
  link(recalled_);
}

void BestCheckpoint::link(Index step) const { store_.link(link_name, step); }

void BestCheckpoint::link_best_left() const {
  if (is_kept_) link(search());
}

void BestCheckpoint::link(const std::optional<Candidate>& best) const {
  if (best) return link(best->step);
  std::error_code ignored;
  if (!fs::exists(store_.run() / link_name, ignored)) fs::remove(store_.run() / link_name, ignored);
}

// Of equal losses, the earliest.
std::optional<BestCheckpoint::Candidate> BestCheckpoint::search() const {
  std::optional<Candidate> best;
  for (const fs::path& folder : store_.folders()) {
    const Index step = step_of_checkpoint(folder).value();
    const std::optional<double> loss = measured_again_ && measured_again_->step == step
                                           ? measured_again_->loss
                                           : loss_on(fingerprint_, folder);
    if (loss && (!best || *loss <= best->loss)) best = {step, *loss};
    ranks_.make_progress();
  }
  return best;
}

}  // namespace plait
