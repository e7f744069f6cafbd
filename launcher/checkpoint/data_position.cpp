#include "launcher/checkpoint/data_position.h"

#include <map>
#include <optional>

#include "core/error.h"
#include "core/units.h"
#include "parallel/ranks/tree.h"

namespace plait {
namespace {

// In the config's words.
std::string describe_order(const SampleOrder& order) {
  std::string text = fmt::format("data.seq_len {}, ", order.seq_len);
  text += order.shuffle_seed ? fmt::format("shuffled with train.seed {}", *order.shuffle_seed)
                             : "data.shuffle false";
  if (order.masking_seed) {
    text += fmt::format(", train.objective masked with train.seed {}", *order.masking_seed);
  }
  text += fmt::format(", data.packing {}", order.packs_records ? "records" : "stream or documents");
  return text + (order.splits_texts ? ", with long texts split among samples" : "");
}

// If only the samples' length differs: the position that is as many epochs and tokens into the
// data as `position` was.
std::optional<Index> position_at_new_length(Index position, Index tokens, SampleOrder before,
                                            const SampleOrder& now) {
  const SampleSpacing old_spacing(before.seq_len, before.masking_seed.has_value());
  const SampleSpacing spacing(now.seq_len, now.masking_seed.has_value());
  before.seq_len = now.seq_len;
  if (before != now || now.packs_records || old_spacing.stride <= 0) return std::nullopt;
  const Index old_epoch = old_spacing.samples_in(tokens);
  if (old_epoch <= 0) return std::nullopt;
  return position / old_epoch * spacing.samples_in(tokens) +
         position % old_epoch * old_spacing.stride / spacing.stride;
}

// A checkpoint's sources, for the present ones to find themselves in.
class EarlierSources {
 public:
  explicit EarlierSources(const CheckpointInfo& info) : list_(info.sources) {
    std::vector<double> weights;
    Index since_start = info.samples;
    for (const SavedSource& source : list_) {
      unclaimed_.emplace(source.fingerprint, weights.size());
      weights.push_back(source.weight);
      since_start -= source.start;
    }
    const Interleaving interleaving(weights);
    shares_ = interleaving.shares();
    given_ = interleaving.counts(since_start);
  }

  const SavedSource& operator[](std::size_t index) const { return list_[index]; }
  const std::vector<double>& shares() const { return shares_; }
  Index given_by(std::size_t index) const { return list_[index].start + given_[index]; }

  // The first that has these tokens, and has not been claimed yet.
  std::optional<std::size_t> claim(std::uint64_t fingerprint) {
    const auto [first, end] = unclaimed_.equal_range(fingerprint);
    if (first == end) return std::nullopt;
    return unclaimed_.extract(first).mapped();
  }
  const SavedSource* any_unclaimed() const {
    return unclaimed_.empty() ? nullptr : &list_[unclaimed_.begin()->second];
  }

 private:
  std::vector<SavedSource> list_;
  std::vector<double> shares_;
  std::vector<Index> given_;  // Since each one's start.
  std::multimap<std::uint64_t, std::size_t> unclaimed_;
};

std::string describe_other_tokens(const DataSpec& spec, const Source& source) {
  constexpr std::string_view causes =
      "files, data.tokenizer, the chat template or a data.validation fraction differ, or an "
      "earlier version read them in another way";
  if (source.name.empty()) {
    return fmt::format("{} gives other tokens. Its {}", spec.keys.name("data.train"), causes);
  }
  return fmt::format("{} has {}, whose tokens no source had. It is new, or its {}",
                     spec.keys.name("data.train"), source.name, causes);
}

}  // namespace

DataPosition::DataPosition(const DataSpec& spec, const Network& network, Blend data,
                           ProcessGroup& world)
    : data_(std::move(data)) {
  const auto seed_if = [&](bool is_used) {
    return is_used ? std::optional(spec.seed) : std::nullopt;
  };
  for (const Source& source : data_.sources()) {
    fingerprints_.push_back(source.samples.tokens().fingerprint());
    orders_.push_back(
        {.seq_len = source.samples.seq_len(),
         .shuffle_seed = seed_if(spec.shuffle),
         .masking_seed = seed_if(network.objective.data == Objective::Data::masked_tokens),
         .packs_records = source.samples.packing() == PackingMode::records,
         .splits_texts =
             source.samples.records() != nullptr && source.samples.records()->splits_texts()});
    world.make_progress();
  }
  require_agreement(world, "data.train",
                    fmt::format("{} tokens with the hash {:016x}", data_.tokens(),
                                joint_fingerprint(fingerprints_)));
}

Index DataPosition::resume(const DataSpec& spec, const Network& network,
                           const CheckpointInfo& saved, const std::string& checkpoint,
                           std::string& notes) {
  const auto refuse_change = [&](const std::string& change) {
    refuse(
        "The data has changed since {} was saved: {}. Undo that, name another output, or set "
        "checkpoint.allow_changed_data=true to go on{}.",
        checkpoint, change,
        data_.has_weights() || !saved.sources.front().name.empty()
            ? ": new or changed sources from their start, and the others from where they were"
            : " from the new data's start");
  };
  const bool may_change = spec.may_change;
  EarlierSources earlier(saved);
  std::vector<Source> sources = data_.sources();
  bool is_unchanged = earlier.shares() == data_.shares();
  Index restarted = 0;
  Index old_length = 0;
  for (std::size_t i = 0; i < sources.size(); ++i) {
    Source& source = sources[i];
    const std::optional<std::size_t> match = earlier.claim(fingerprints_[i]);
    const bool is_same = match && earlier[*match].order == orders_[i];
    is_unchanged &= is_same && match == i;
    std::optional<Index> start;
    if (is_same) {
      start = earlier.given_by(*match);
    } else if (match && network.takes_any_length()) {
      start = position_at_new_length(earlier.given_by(*match), source.samples.tokens().size(),
                                     earlier[*match].order, orders_[i]);
    }
    // Data without weights is one whole, which any allowed change starts again.
    if (may_change && (!start || (!is_same && !data_.has_weights()))) {
      ++restarted;
      continue;
    }
    if (!match) refuse_change(describe_other_tokens(spec, source));
    const SavedSource& before = earlier[*match];
    if (!start) {
      refuse_change(fmt::format("it had {}, and this run has {}", describe_order(before.order),
                                describe_order(orders_[i])));
    }
    source.samples.set_salt(before.salt);
    source.start = *start;
    if (!is_same) old_length = before.order.seq_len;
  }
  if (const SavedSource* dropped = earlier.any_unclaimed(); dropped != nullptr && !may_change) {
    refuse_change(fmt::format("{} lacks the source {:.200}, which could stay with a weight of 0",
                              spec.keys.name("data.train"), dropped->name));
  }

  // The interleaving goes on as if the run had never stopped. After any change it begins anew.
  if (is_unchanged) {
    for (std::size_t i = 0; i < sources.size(); ++i) sources[i].start = earlier[i].start;
  }
  data_ = Blend(std::move(sources));
  if (old_length > 0) {
    notes += fmt::format(
        "data.seq_len was {} and is now {}. The run goes on as many tokens into its epoch{}.\n",
        old_length, spec.seq_len, spec.shuffle ? ", whose samples are cut and shuffled anew" : "");
  }
  if (restarted > 0) {
    notes += data_.has_weights()
                 ? fmt::format("Read from the start: {}. Any others go on from where they were.\n",
                               counted(restarted, "new source"))
                 : "The data has changed, and is read from its start.\n";
  } else if (!is_unchanged && old_length == 0 && data_.has_weights()) {
    notes += "The weights or their order have changed. Each source goes on from where it was.\n";
  }
  return is_unchanged ? saved.samples : data_.first_position();
}

void DataPosition::describe(CheckpointInfo& info) const {
  info.sources.clear();
  for (std::size_t i = 0; i < orders_.size(); ++i) {
    const Source& source = data_.sources()[i];
    info.sources.push_back({.name = source.name,
                            .fingerprint = fingerprints_[i],
                            .order = orders_[i],
                            .weight = source.weight,
                            .start = source.start,
                            .salt = static_cast<Index>(source.samples.salt())});
  }
}

}  // namespace plait
