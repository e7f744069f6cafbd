#include "plait/schedule.h"

#include "schedules/rules.h"

namespace plait {

Schedule::Schedule() : rules_(std::make_shared<ScheduleRules>()) {}

Selection Schedule::select(std::string_view pattern, std::string_view origin) {
  return {rules_, std::string(pattern), std::string(origin)};
}

Selection Schedule::if_any(std::string_view pattern) {
  return {rules_, std::string(pattern), "", /*optional=*/true};
}

const Selection& Selection::replace(Replacement replacement) const& {
  rules_->list.push_back({pattern_, origin_, Rule::Replace{std::move(replacement)}, optional_});
  return *this;
}

const Selection& Selection::shard(Split split, std::int64_t grain) const& {
  rules_->list.push_back({pattern_, origin_, Rule::Shard{split, grain}, optional_});
  return *this;
}

const Selection& Selection::sync(Sync to) const& {
  rules_->list.push_back({pattern_, origin_, to, optional_});
  return *this;
}

const Selection& Selection::fork_rng(DropoutSeeds seeds) const& {
  rules_->list.push_back({pattern_, origin_, seeds, optional_});
  return *this;
}

const Selection& Selection::checkpoint(double fraction) const& {
  rules_->list.push_back({pattern_, origin_, Rule::Checkpoint{fraction}, optional_});
  return *this;
}

const Selection& Selection::cut() const& { return cut_balanced(0); }

const Selection& Selection::cut_balanced(int stages) const& {
  rules_->list.push_back({pattern_, origin_, Rule::Cut{stages}, optional_});
  return *this;
}

const Selection& Selection::freeze() const& {
  rules_->list.push_back({pattern_, origin_, Rule::Freeze{}, optional_});
  return *this;
}

const Selection& Selection::zero_unit() const& {
  rules_->list.push_back({pattern_, origin_, Rule::ZeroUnit{}, optional_});
  return *this;
}

Replacement attention_kernel(const AttentionOptions& options) {
  return [options](const Module& original) -> Module {
    const auto* attention = original.target<Attention>();
    if (attention == nullptr) return {};
    Attention replacement = *attention;
    replacement.options = options;
    return replacement;
  };
}

Replacement flash_attention(AttentionOptions options) {
  options.flash = true;
  return attention_kernel(options);
}

}  // namespace plait
