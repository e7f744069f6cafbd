#include "schedules/planning/search.h"

#include <limits>

#include "core/error.h"
#include "core/mapped.h"
#include "schedules/planning/rough_cost.h"

namespace plait {
namespace {

// In nodes of the graph times compiled micro-batches, of which a second gets through about 300,000.
constexpr Index cheap_work = 500'000;

// How far above the memory a rough estimate may lie, for its candidate to count as likely to fit.
constexpr double rough_margin = 1.05;

// A plan may use the last of the memory only if that makes it faster by this share.
constexpr Index spare_bytes = 1'000'000'000;
constexpr double worth_the_spare = 0.01;

struct Rated {
  Candidate candidate;
  double step_s = 0;
  std::size_t index = 0;
  double memory_bytes = 0;
};

// A plan's figures over the rough ones.
struct Errors {
  double time = 1;
  double memory = 1;
};

// The fastest first, where each counts as slower by `handicap` for every faster one of its mesh.
void sort_with_variety(std::vector<Rated>& list, double handicap) {
  std::ranges::stable_sort(list, {}, &Rated::step_s);
  std::map<ByAxis<int>, int> faster;
  for (Rated& rated : list) {
    const Layout& layout = rated.candidate.layout;
    rated.step_s *= 1 + handicap * faster[layout.mesh().sizes]++;
  }
  std::ranges::stable_sort(list, {}, &Rated::step_s);
}

// Candidates compare only if they agree in these. That includes the ZeRO stage: a higher one's
// working buckets can outweigh what it saves.
auto split_of(const Candidate& candidate) {
  const Layout& layout = candidate.layout;
  return std::tuple(layout.tensor, layout.context, layout.expert, layout.pipeline, layout.order,
                    layout.chunks, layout.zero, candidate.grain, candidate.offload);
}

bool needs_no_less_memory(const Candidate& a, const Candidate& b) {
  return split_of(a) == split_of(b) && a.micro_batch >= b.micro_batch &&
         a.recompute <= b.recompute && a.sequence_parallel <= b.sequence_parallel;
}

bool only_recomputes_more(const Candidate& a, const Candidate& b) {
  return split_of(a) == split_of(b) && a.micro_batch == b.micro_batch &&
         a.recompute > b.recompute && a.sequence_parallel == b.sequence_parallel;
}

// Rough estimates err alike for candidates that agree in these.
auto kin_of(const Candidate& candidate) {
  const Layout& layout = candidate.layout;
  return std::tuple(layout.pipeline, layout.order, layout.chunks, layout.expert > 1,
                    candidate.offload);
}

class Search {
 public:
  Search(const SearchSpace& space, const Machine& machine)
      : workload_(space.workload),
        machine_(machine),
        graphs_(workload_),
        rough_(space, graphs_, machine) {}

  void consider(const std::vector<Candidate>& candidates, Index wanted) {
    result_.candidates += std::ssize(candidates);
    if (!candidates.empty() && candidates[0].offload) work_ = 0;
    const Index most_work = cheap_work * std::max<Index>(10, wanted);
    const auto needs_more = [&] { return std::ssize(result_.fitting) < wanted; };
    std::vector<Rated> likely, others;
    for (const Rated& rated : rough_costs(candidates)) {
      (may_fit(rated.memory_bytes) ? likely : others).push_back(rated);
    }
    sort_with_variety(likely, /*handicap=*/0.002);
    for (const Rated& rated : likely) {
      const RoughCost hope = corrected(rated);
      const bool matters = needs_more() || hope.step_s < fastest_s_;
      if (may_fit(hope.memory_bytes) && work_ <= (matters ? most_work : cheap_work)) {
        try_candidate(rated);
      } else {
        others.push_back(rated);
      }
    }
    // Rough estimates rule nothing out: while too few fit, the rest are planned, smallest first.
    std::ranges::stable_sort(others, {}, &Rated::memory_bytes);
    const Index last_work = work_ + 2 * cheap_work;
    for (const Rated& rated : others) {
      if (needs_more() && work_ <= last_work) try_candidate(rated);
    }
  }

  bool found_any() const { return !result_.fitting.empty(); }

  SearchResult finish() && {
    if (!compiled_any_ && refusal_) throw InputError(*refusal_);
    std::ranges::stable_sort(result_.fitting, {}, &Choice::rated_s);
    return std::move(result_);
  }

 private:
  // A user's schedule need not work for every size.
  void unless_refused(const std::function<void()>& work) {
    try {
      work();
      compiled_any_ = true;
    } catch (const InputError& error) {
      if (!refusal_) refusal_ = error.what();
    }
  }

  std::vector<Rated> rough_costs(const std::vector<Candidate>& candidates) {
    std::vector<Rated> list;
    // By the tensor and context sizes, the only splits in a rough estimate.
    std::map<std::pair<int, int>, bool> refused;
    for (const Candidate& candidate : candidates) {
      bool& is_refused = refused[{candidate.layout.tensor, candidate.layout.context}];
      if (std::exchange(is_refused, true)) continue;
      unless_refused([&] {
        const RoughCost cost = rough_.estimate(candidate);
        list.push_back(
            {.candidate = candidate, .step_s = cost.step_s, .memory_bytes = cost.memory_bytes});
        is_refused = false;
      });
    }
    return list;
  }

  bool may_fit(double bytes) const { return bytes <= rough_margin * machine_.usable_bytes(); }

  // By the least error that a plan of its kin has shown.
  RoughCost corrected(const Rated& rated) const {
    const auto known = errors_.find(kin_of(rated.candidate));
    const Errors errors = known == errors_.end() ? Errors{} : known->second;
    return {rated.step_s * errors.time, rated.memory_bytes * errors.memory};
  }

  void note_errors(const Rated& rated, const Plan& plan) {
    const Errors seen = {plan.step_s / rated.step_s, plan.peak_memory_bytes() / rated.memory_bytes};
    Errors& least = errors_.emplace(kin_of(rated.candidate), seen).first->second;
    least = {std::min(least.time, seen.time), std::min(least.memory, seen.memory)};
  }

  void try_candidate(const Rated& rated) {
    if (!is_dominated(rated.candidate)) unless_refused([&] { plan(rated); });
  }

  bool is_dominated(const Candidate& candidate) const {
    const auto also_too_large = [&](const Candidate& other) {
      return needs_no_less_memory(candidate, other);
    };
    const auto fits_more_cheaply = [&](const Choice& other) {
      return only_recomputes_more(candidate, other.candidate);
    };
    return std::ranges::any_of(too_large_, also_too_large) ||
           std::ranges::any_of(result_.fitting, fits_more_cheaply);
  }

  void plan(const Rated& rated) {
    const Candidate& candidate = rated.candidate;
    Plan plan =
        plan_to_fit(with_candidate(workload_, candidate), machine_, graphs_.graph_of(candidate));
    ++result_.planned;
    note_errors(rated, plan);
    work_ += std::ssize(plan.graph->nodes) * plan.compiled_micro_batches * std::ssize(plan.ranks) /
             candidate.layout.pipeline;
    if (!plan.fits(machine_)) return too_large_.push_back(candidate);
    const bool is_tight = machine_.usable_bytes() - plan.peak_memory_bytes() < spare_bytes;
    const double rated_s = plan.step_s * (is_tight ? 1 + worth_the_spare : 1);
    fastest_s_ = std::min(fastest_s_, rated_s);
    result_.fitting.push_back({candidate, std::move(plan), rated_s});
  }

  const Workload& workload_;
  const Machine& machine_;
  GraphCache graphs_;
  RoughCostModel rough_;
  SearchResult result_;
  std::vector<Candidate> too_large_;
  std::map<decltype(kin_of({})), Errors> errors_;
  double fastest_s_ = std::numeric_limits<double>::infinity();  // Of those that fit.
  Index work_ = 0;
  bool compiled_any_ = false;
  std::optional<std::string> refusal_;
};

}  // namespace

SearchResult search_layouts(const SearchSpace& space, const Machine& machine, Index wanted) {
  std::vector<Candidate> within_hosts;
  std::vector<Candidate> across_hosts;
  for (const Candidate& candidate : candidates_of(space)) {
    (candidate.layout.tensor <= machine.ranks_per_host ? within_hosts : across_hosts)
        .push_back(candidate);
  }
  if (within_hosts.empty() && across_hosts.empty()) {
    refuse(
        "no layout uses {} ranks: the data size must divide train.global_batch ({}), and the "
        "pipeline and tensor sizes cannot exceed the {} layers and {} heads. Change the ranks, the "
        "batch, or what the command line fixes.",
        space.ranks, space.workload.global_batch, space.model.layers, space.model.heads);
  }
  Search search(space, machine);
  // Tensor ranks talk too much for a network, and offloading waits for the host. Either is tried
  // only if nothing fits without it.
  for (const bool offload : {false, true}) {
    const std::optional<bool> fixed =
        machine.hardware == Hardware::cpu ? false : space.fixed.offload;
    if (search.found_any() || fixed.value_or(offload) != offload) continue;
    for (std::vector<Candidate>* candidates : {&within_hosts, &across_hosts}) {
      for (Candidate& candidate : *candidates) candidate.offload = offload;
      if (!search.found_any()) search.consider(*candidates, wanted);
    }
  }
  return std::move(search).finish();
}

std::vector<Choice> shortlist(const std::vector<Choice>& fitting, Index count) {
  std::vector<Rated> list = tabulated(fitting.size(), [&](std::size_t index) {
    return Rated{fitting[index].candidate, fitting[index].rated_s, index};
  });
  sort_with_variety(list, /*handicap=*/0.04);
  list.resize(std::min(count, std::ssize(list)));
  std::ranges::sort(list, {}, &Rated::index);
  return mapped(list, [&](const Rated& rated) { return fitting[rated.index]; });
}

}  // namespace plait
