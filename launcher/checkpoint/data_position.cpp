#include "launcher/checkpoint/data_position.h"

#include <map>
#include <optional>

#include "core/error.h"
#include "core/units.h"
#include "data/words.h"
#include "parallel/ranks/agreement.h"

namespace plait {
namespace {

constexpr std::string_view order_start = "data.seq_len ";

// With the tokens, this decides which sample comes at each position. Checkpoints store the text.
std::string describe_order(const Config& config, bool is_masked, const Samples& samples,
                           Index seq_len) {
  return fmt::format(
      "{}{}, {}{}{}", order_start, seq_len,
      config.data.shuffle ? fmt::format("shuffled with train.seed {}", config.train.seed)
                          : "data.shuffle false",
      is_masked ? fmt::format(", train.objective masked with train.seed {}", config.train.seed)
                : "",
      samples.packing() == PackingMode::records ? ", data.packing records" : "");
}

// The position that is as many epochs and tokens into the data, once it is cut to another length.
Index recut(Index position, Index tokens, const SampleSpacing& before, const SampleSpacing& after) {
  const Index old_epoch = before.samples_in(tokens);
  return position / old_epoch * after.samples_in(tokens) +
         position % old_epoch * before.stride / after.stride;
}

// Where `samples` go on that have given so many in `old_order`, if only their length differs.
std::optional<Index> position_at_new_length(const Config& config, const Model& model,
                                            const Samples& samples, const std::string& old_order,
                                            Index given) {
  const Index tokens = samples.tokens().size();
  const Index old_length = seq_len_in(old_order);
  const bool is_masked = model.objective == Objective::masked;
  const SampleSpacing old_spacing(old_length, is_masked);
  if (!takes_any_length(model) || samples.records() != nullptr || old_spacing.stride <= 0 ||
      old_spacing.samples_in(tokens) <= 0 ||
      old_order != describe_order(config, is_masked, samples, old_length)) {
    return std::nullopt;
  }
  return recut(given, tokens, old_spacing, {config.data.seq_len, is_masked});
}

// A checkpoint's sources, for the present ones to find themselves in.
class EarlierSources {
 public:
  explicit EarlierSources(const CheckpointInfo& info) : list_(info.sources) {
    if (list_.empty()) list_ = {{.fingerprint = info.data_fingerprint, .order = info.data_order}};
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

std::string describe_other_tokens(const Config& config, const Source& source) {
  constexpr std::string_view causes =
      "files, data.tokenizer, the chat template or a data.validation fraction differ";
  if (source.name.empty()) {
    return fmt::format("{} gives other tokens. Its {}", config.name("data.train"), causes);
  }
  return fmt::format("{} has {}, whose tokens no source had. It is new, or its {}",
                     config.name("data.train"), source.name, causes);
}

}  // namespace

Index seq_len_in(std::string_view order) {
  if (!order.starts_with(order_start)) return 0;
  order.remove_prefix(order_start.size());
  return parse_integer(order.substr(0, order.find(','))).value_or(0);
}

DataPosition::DataPosition(const Config& config, const Model& model, Blend data,
                           ProcessGroup& world)
    : data_(std::move(data)) {
  for (const Source& source : data_.sources()) {
    fingerprints_.push_back(source.samples.tokens().fingerprint());
    orders_.push_back(describe_order(config, model.objective == Objective::masked, source.samples,
                                     config.data.seq_len));
    world.make_progress();
  }
  require_agreement(world, "data.train",
                    fmt::format("{} tokens with the hash {:016x}", data_.tokens(),
                                joint_fingerprint(fingerprints_)));
}

Index DataPosition::resume(const Config& config, const Model& model, const CheckpointInfo& saved,
                           const std::string& checkpoint, std::string& notes) {
  const auto refuse_change = [&](const std::string& change) {
    refuse(
        "The data has changed since {} was saved: {}. Undo that, name another output, or set "
        "checkpoint.allow_changed_data=true to go on{}.",
        checkpoint, change,
        data_.has_weights() || !saved.sources.empty()
            ? ": new or changed sources from their start, and the others from where they were"
            : " from the new data's start");
  };
  const bool may_change = config.checkpoint.allow_changed_data;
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
    if (match) {
      start = earlier.given_by(*match);
      if (!is_same) {
        start =
            position_at_new_length(config, model, source.samples, earlier[*match].order, *start);
      }
    }
    // Data without weights is one whole, which any allowed change starts again.
    if (may_change && (!start || (!is_same && !data_.has_weights()))) {
      ++restarted;
      continue;
    }
    if (!match) refuse_change(describe_other_tokens(config, source));
    const SavedSource& before = earlier[*match];
    if (!start) {
      refuse_change(fmt::format("it had {}, and this run has {}", before.order, orders_[i]));
    }
    source.samples.set_salt(before.salt);
    source.start = *start;
    if (!is_same) old_length = seq_len_in(before.order);
  }
  if (const SavedSource* dropped = earlier.any_unclaimed(); dropped != nullptr && !may_change) {
    refuse_change(fmt::format("{} lacks the source {:.200}, which could stay with a weight of 0",
                              config.name("data.train"), dropped->name));
  }

  // The interleaving goes on as if the run had never stopped. After any change it begins anew.
  if (is_unchanged) {
    for (std::size_t i = 0; i < sources.size(); ++i) sources[i].start = earlier[i].start;
  }
  data_ = Blend(std::move(sources));
  if (old_length > 0) {
    notes += fmt::format(
        "data.seq_len was {} and is now {}. The run goes on as many tokens into its epoch{}.\n",
        old_length, config.data.seq_len,
        config.data.shuffle ? ", whose samples are cut and shuffled anew" : "");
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
  info.data_fingerprint = joint_fingerprint(fingerprints_);
  info.data_order = orders_.front();
  if (!data_.has_weights() && data_.sources().front().samples.salt() == 0) return;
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
