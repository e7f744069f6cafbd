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

Selection Selection::add(Rule rule) const {
  rule.pattern = pattern_;
  rule.origin = origin_;
  rule.optional = optional_;
  rules_->list.push_back(std::move(rule));
  return *this;
}

Selection Selection::replace(Replacement replacement) const {
  return add({.primitive = Rule::Replace{std::move(replacement)}});
}
Selection Selection::shard(Split split, std::int64_t grain) const {
  return add({.primitive = Rule::Shard{split, grain}});
}
Selection Selection::sync(Sync to) const { return add({.primitive = to}); }
Selection Selection::fork_rng(DropoutSeeds seeds) const { return add({.primitive = seeds}); }
Selection Selection::checkpoint(double fraction) const {
  return add({.primitive = Rule::Checkpoint{fraction}});
}
Selection Selection::cut() const { return cut_balanced(0); }
Selection Selection::cut_balanced(int stages) const {
  return add({.primitive = Rule::Cut{stages}});
}
Selection Selection::freeze() const { return add({.primitive = Rule::Freeze{}}); }
Selection Selection::zero_unit() const { return add({.primitive = Rule::ZeroUnit{}}); }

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
