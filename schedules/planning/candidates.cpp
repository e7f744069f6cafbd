#include "schedules/planning/candidates.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <tuple>
#include <utility>

#include "core/graph/placement.h"

namespace plait {
namespace {

// Past this many tokens, a larger micro-batch saves no time.
constexpr Index most_micro_batch_tokens = 1 << 16;

// With fewer tokens of a sample, a context rank gains nothing that other axes do not give for less.
constexpr Index least_context_tokens = 8192;

std::vector<int> divisors_of(int number) {
  std::set<int> divisors;
  for (int low = 1; low <= number / low; ++low) {
    if (number % low == 0) divisors.insert({low, number / low});
  }
  return {divisors.begin(), divisors.end()};
}

// Multiplies a list of candidates by one choice after another.
class Enumerator {
 public:
  explicit Enumerator(const SearchSpace& space)
      : workload_(space.workload), model_(space.model), fixed_(space.fixed) {}

  std::vector<Candidate> run(int ranks) && {
    add_meshes(ranks);
    vary(fixed_.expert, &Layout::expert,
         [&](const Layout& layout) { return expert_sizes_for(layout); });
    vary(fixed_.zero, &Layout::zero,
         [](const Layout& layout) { return layout.replicas() > 1 ? List{0, 1, 2, 3} : List{0}; });
    vary(fixed_.chunks, &Layout::chunks, [&](const Layout& layout) { return chunks_for(layout); });
    vary(fixed_.order, &Layout::order, [](const Layout& layout) { return orders_for(layout); });
    vary(fixed_.grain, &Candidate::grain,
         [&](const Layout& layout) { return grains_for(layout.tensor); });
    vary(fixed_.sequence_parallel, &Candidate::sequence_parallel, [](const Layout& layout) {
      return layout.tensor > 1 ? std::vector{false, true} : std::vector{false};
    });
    vary(fixed_.recompute, &Candidate::recompute,
         [](const Layout&) { return std::vector{0.0, 0.25, 0.5, 1.0}; });
    vary(fixed_.micro_batch, &Candidate::micro_batch,
         [&](const Layout& layout) { return micro_batches_for(layout); });
    std::erase_if(list_, [&](const Candidate& c) {
      return share_of(c.layout) % c.micro_batch != 0 ||
             c.layout.replicas() % c.layout.expert != 0 ||
             (c.layout.chunks > 1 && c.layout.order != PipelineOrder::interleaved);
    });
    return std::move(list_);
  }

 private:
  using List = std::vector<int>;

  int share_of(const Layout& layout) const { return workload_.global_batch / layout.data; }

  void add_meshes(int ranks) {
    for (const int context : divisors_of(ranks)) {
      const bool is_worth_it = context == 1 || workload_.sequence / context >= least_context_tokens;
      if (fixed_.context ? *fixed_.context == context : is_worth_it)
        add_meshes(ranks / context, context);
    }
  }

  void add_meshes(int ranks, int context) {
    const auto allows = [](std::optional<int> fixed, int size) { return !fixed || *fixed == size; };
    for (const int tensor : divisors_of(ranks)) {
      for (const int pipeline : divisors_of(ranks / tensor)) {
        const int data = ranks / tensor / pipeline;
        if (context * tensor <= model_.heads && pipeline <= model_.layers &&
            workload_.global_batch % data == 0 && allows(fixed_.data, data) &&
            allows(fixed_.pipeline, pipeline) && allows(fixed_.tensor, tensor)) {
          list_.push_back(
              {.layout = {
                   .data = data, .pipeline = pipeline, .tensor = tensor, .context = context}});
        }
      }
    }
  }

  // `member` is a Candidate's or its Layout's. It takes the fixed value, or each of
  // choices(layout).
  template <class T, class Owner, class Choices>
  void vary(const std::optional<T>& fixed, T Owner::* member, Choices choices) {
    for (Candidate candidate : std::exchange(list_, {})) {
      for (const T value : fixed ? std::vector{*fixed} : choices(candidate.layout)) {
        std::get<Owner&>(std::tie(candidate, candidate.layout)).*member = value;
        list_.push_back(candidate);
      }
    }
  }

  List expert_sizes_for(const Layout& layout) const {
    List sizes = divisors_of(layout.replicas());
    std::erase_if(sizes, [&](int size) { return size > std::max(1, model_.experts); });
    return sizes;
  }

  // Only chunks of equally many blocks.
  List chunks_for(const Layout& layout) const {
    List chunks = {1};
    for (const int more : {2, 3, 4, 6, 8}) {
      if (layout.pipeline > 1 && model_.layers % (layout.pipeline * more) == 0) {
        chunks.push_back(more);
      }
    }
    return chunks;
  }

  // gpipe idles as long as 1f1b does, and holds more.
  static std::vector<PipelineOrder> orders_for(const Layout& layout) {
    using enum PipelineOrder;
    if (layout.chunks > 1) return {interleaved};
    return layout.pipeline > 1 ? std::vector{one_f_one_b, zero_bubble} : std::vector{one_f_one_b};
  }

  // The workload's, and others that change the busiest rank's work or align its shards.
  List grains_for(int tensor) const {
    const auto load = [&](int grain) {
      const auto largest = [&](Index size) {
        return std::ranges::max(split_by_grain(size, tensor, grain), {}, &Range::size).size();
      };
      return 2.0 * model_.layers * largest(model_.mlp_hidden) + largest(model_.vocabulary);
    };
    List grains = {static_cast<int>(workload_.options.grain)};
    for (const int grain : {64, 128, 16, 1}) {
      const auto is_alike = [&](int other) {
        const bool aligns = grain == 64 && other % grain != 0;
        return !aligns && std::abs(load(grain) / load(other) - 1) < 0.005;
      };
      if (tensor > 1 && std::ranges::none_of(grains, is_alike)) grains.push_back(grain);
    }
    return grains;
  }

  // Each is at least half as large again as the one before.
  List micro_batches_for(const Layout& layout) const {
    List sizes = {1};
    for (const int size : divisors_of(share_of(layout))) {
      if (2 * size >= 3 * sizes.back() &&
          Index{size} * workload_.sequence / layout.context <= most_micro_batch_tokens) {
        sizes.push_back(size);
      }
    }
    return sizes;
  }

  const Workload& workload_;
  const ModelShape& model_;
  const FixedChoices& fixed_;
  std::vector<Candidate> list_;
};

}  // namespace

std::vector<Candidate> candidates_of(const SearchSpace& space) {
  return Enumerator(space).run(space.ranks);
}

Workload with_candidate(Workload workload, const Candidate& candidate) {
  workload.layout = candidate.layout;
  workload.options.grain = candidate.grain;
  workload.options.between_blocks = candidate.sequence_parallel ? Sync::sequence : Sync::replicated;
  workload.options.recompute = candidate.recompute;
  workload.micro_batch = candidate.micro_batch;
  workload.auto_micro_batch = false;
  workload.optimizer.offload = candidate.offload;
  return workload;
}

}  // namespace plait
