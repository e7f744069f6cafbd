// Fresh weights, and sampling by radix selection.
//
// Top-k, top-p and the draw all ask one question: with the ids in some order, at which one does a
// running sum reach a goal? The answer's key is found ten bits at a time. Blocks tally the ids that
// agree with the bits found so far, by their next ten, and a warp then picks the bin in which the
// sum reaches the goal. A block takes 4,096 ids, so that even one row spreads over the chip.

#include "core/fresh_weights.h"
#include "kernels/cuda/own/kernels.h"
#include "kernels/cuda/simt/launch.h"
#include "kernels/sampling_steps.h"

namespace plait::cuda::own {
namespace {

// A thread makes one Philox call, which gives four adjacent columns.
template <class T>
void draw_weights(Queue& queue, const kernel::DrawWeights& k) {
  const kernel::WeightDistribution distribution = k.distribution;
  const Index first_row = k.first_row, first_column = k.first_column;
  const auto out = Matrix<T>::of(k.out);
  const Index quads = divide_up(first_column % 4 + out.columns, 4);
  for_each_element(queue, out.rows, quads, [=] PLAIT_LAMBDA(Index row, Index own_quad) {
    const Index quad = first_column / 4 + own_quad;
    float weights[4];
    draw_quads<1>(distribution, first_row + row, quad, weights);
    PLAIT_UNROLL
    for (int i = 0; i < 4; ++i) {
      const Index column = 4 * quad + i - first_column;
      if (column >= 0 && column < out.columns) out.at(row, column) = narrow<T>(weights[i]);
    }
  });
}

using namespace sampling_steps;

constexpr int threads = 256;
constexpr Index chunk_ids = 4096;
constexpr int digit_bits = 10;
constexpr int bins = 1 << digit_bits;
static_assert(bins == warp_size * warp_size);

// Shared memory has no quick atomics of 64 bits, so a block adds each weight's halves apart.
constexpr int half_bits = weight_bits / 2;
static_assert(chunk_ids << half_bits < Index{1} << 31);

struct Least {
  PLAIT_DEVICE std::uint64_t operator()(std::uint64_t a, std::uint64_t b) const {
    return smaller(a, b);
  }
};

// What is known of a row so far.
struct Progress {
  std::int32_t top;         // The order of its largest logit.
  std::uint64_t last_kept;  // The rank key up to which ids may be drawn.
  std::uint64_t found;      // The first digits of the key that is sought.
  std::int64_t goal;        // What the ids whose keys begin so have to bring.
};

// The operands, and the scratch memory that passes from one launch to the next.
struct Rows {
  Matrix<float> logits;
  std::int32_t* ids;
  Index chunks;  // Per row.
  int id_bits;
  Progress* progress;   // [rows]
  std::int64_t* tally;  // [rows, bins], and zero between digits.

  // With a block for each chunk: its row, and visit(id, logit) for this thread's ids.
  PLAIT_DEVICE Index row_of_chunk() const { return block_index() / chunks; }
  template <class Visit>
  PLAIT_DEVICE void for_own_ids(Visit visit) const {
    const Index row = row_of_chunk(), first = (block_index() - row * chunks) * chunk_ids;
    const auto end = static_cast<int>(smaller(first + chunk_ids, logits.columns));
    for_own_vecs(end - first, [&](Index c) {
      const auto id = static_cast<int>(first + c);
      const Vec8<float> loaded = logits.load(row, id);
      for_vec([&](int i) {
        if (id + i < end) visit(id + i, loaded[i]);
      });
    });
  }

  // With a warp for each row.
  PLAIT_DEVICE void clear_tally() const {
    for (int bin = lane_index(); bin < bins; bin += warp_size) {
      tally[block_index() * bins + bin] = 0;
    }
  }
};

// Gives each row its likeliest id, or `no_id`, and starts its progress.
void find_likeliest(Queue& queue, const Rows& rows) {
  const Index blocks = rows.logits.rows * rows.chunks;
  auto* const by_chunk = queue.scratch(DType::i64, 1, blocks).data<std::uint64_t>();
  launch<threads>(queue, {blocks, threads, reduction_bytes}, [=] PLAIT_LAMBDA() {
    std::uint64_t first = UINT64_MAX;
    rows.for_own_ids(
        [&](int id, float logit) { first = smaller(first, rank_key(logit, id, rows.id_bits)); });
    first = reduce_block(first, Least{});
    if (thread_index() == 0) by_chunk[block_index()] = first;
  });
  launch<warp_size>(queue, {rows.logits.rows, warp_size}, [=] PLAIT_LAMBDA() {
    const Index row = block_index();
    std::uint64_t first = UINT64_MAX;
    for (Index chunk = lane_index(); chunk < rows.chunks; chunk += warp_size) {
      first = smaller(first, by_chunk[row * rows.chunks + chunk]);
    }
    const std::int32_t id = id_in(reduce_lanes(first, warp_size, Least{}), rows.id_bits);
    rows.clear_tally();
    if (lane_index() != 0) return;
    const std::int32_t top = order_of(rows.logits.at(row, id));
    rows.ids[row] = is_finite(top) ? id : kernel::Sample::no_id;
    rows.progress[row] = {top, UINT64_MAX, 0, 0};
  });
}

// One of the three questions. Top-k counts ids and the others weigh them. The draw takes them in
// the order of ids, and the others in that of their ranks.
struct Search {
  enum class For { top_k, top_p, draw };

  For what;
  Weigher weigher;
  Index top_k;
  double top_p;
  const double* uniforms;

  PLAIT_DEVICE std::int64_t goal(Index row, std::int64_t total) const {
    if (what == For::top_k) return top_k;
    return what == For::top_p ? top_p_goal(top_p, total) : draw_goal(uniforms[row], total);
  }
};

// Tallies the digit that is `shift` bits above the keys' last.
struct TallyDigit {
  Rows rows;
  Search search;
  int shift;

  PLAIT_DEVICE void operator()() const {
    const Index row = rows.row_of_chunk();
    const Progress known = rows.progress[row];
    if (!is_finite(known.top)) return;
    auto* const low = reinterpret_cast<std::int32_t*>(shared_memory());
    auto* const high = low + bins;
    for (int bin = thread_index(); bin < bins; bin += threads) low[bin] = high[bin] = 0;
    sync_block();

    // Adjacent ids often share a bin, and then take one atomic addition.
    int open_bin = 0;
    std::int64_t open_sum = 0;
    const auto close_bin = [&] {
      if (open_sum == 0) return;
      add_atomically(low + open_bin, static_cast<std::int32_t>(open_sum & ((1 << half_bits) - 1)));
      add_atomically(high + open_bin, static_cast<std::int32_t>(open_sum >> half_bits));
      open_sum = 0;
    };
    rows.for_own_ids([&](int id, float logit) {
      const std::uint64_t rank = rank_key(logit, id, rows.id_bits);
      const std::uint64_t digits = (search.what == Search::For::draw ? id : rank) >> shift;
      if (rank > known.last_kept || digits >> digit_bits != known.found) return;
      const auto bin = static_cast<int>(digits % bins);
      if (bin != open_bin) close_bin();
      open_bin = bin;
      open_sum += search.what == Search::For::top_k
                      ? 1
                      : weight_steps(search.weigher.weight(logit_of(known.top) - logit));
    });
    close_bin();
    sync_block();

    for (int bin = thread_index(); bin < bins; bin += threads) {
      const std::int64_t sum = (std::int64_t{high[bin]} << half_bits) + low[bin];
      if (sum > 0) add_atomically(rows.tally + row * bins + bin, sum);
    }
  }
};

// The first lane whose amount takes the lanes' sum to `goal`, which becomes what it has to bring.
PLAIT_DEVICE int lane_that_reaches(std::int64_t amount, std::int64_t& goal) {
  std::int64_t sum = amount;
  for (int distance = 1; distance < warp_size; distance *= 2) {
    const std::int64_t earlier = shuffle(sum, larger(lane_index() - distance, 0));
    if (lane_index() >= distance) sum += earlier;
  }
  const int lane = reduce_lanes(sum < goal ? 1 : 0, warp_size, Add{});
  goal -= shuffle(sum - amount, lane);
  return lane;
}

// A warp picks one of 32 groups of a row's bins, and then one of that group's 32.
struct PickDigit {
  Rows rows;
  Search search;
  bool is_first;
  bool is_last;

  PLAIT_DEVICE void operator()() const {
    const Index row = block_index();
    Progress known = rows.progress[row];
    if (!is_finite(known.top)) return;
    const std::int64_t* tally = rows.tally + row * bins;
    std::int64_t of_group = 0;
    PLAIT_UNROLL
    for (int i = 0; i < warp_size; ++i) of_group += tally[lane_index() * warp_size + i];
    if (is_first) known.goal = search.goal(row, reduce_lanes(of_group, warp_size, Add{}));
    const int group = lane_that_reaches(of_group, known.goal) * warp_size;
    const int bin = group + lane_that_reaches(tally[group + lane_index()], known.goal);
    sync_warp();
    rows.clear_tally();
    if (lane_index() != 0) return;

    known.found = known.found << digit_bits | bin;
    if (is_last) {
      if (search.what == Search::For::draw) rows.ids[row] = static_cast<std::int32_t>(known.found);
      known = {known.top, known.found, 0, 0};
    }
    rows.progress[row] = known;
  }
};

}  // namespace

void run(Queue& queue, const kernel::DrawWeights& k) {
  with_element(k.out.type, [&]<class T>(T) { draw_weights<T>(queue, k); });
}

void run(Queue& queue, const kernel::Sample& k) {
  const Index count = k.logits.rows;
  const Rows rows = {Matrix<float>::of(k.logits),
                     k.ids.data<std::int32_t>(),
                     divide_up(k.logits.columns, chunk_ids),
                     static_cast<int>(std::bit_width<std::uint64_t>(k.logits.columns - 1)),
                     static_cast<Progress*>(queue.reserve(count * sizeof(Progress))),
                     queue.scratch(DType::i64, count, bins).data<std::int64_t>()};
  find_likeliest(queue, rows);
  if (k.temperature == 0) return;

  const auto find = [&](Search::For what, int key_bits) {
    const Search search = {what, Weigher::at(k.temperature), k.top_k, k.top_p,
                           k.uniforms.data<const double>()};
    const auto digits = static_cast<int>(divide_up(key_bits, digit_bits));
    for (int digit = digits - 1; digit >= 0; --digit) {
      launch<threads>(queue, {count * rows.chunks, threads, 2 * size_of(DType::i32) * bins},
                      TallyDigit{rows, search, digit * digit_bits});
      launch<warp_size>(queue, {count, warp_size},
                        PickDigit{rows, search, digit == digits - 1, digit == 0});
    }
  };
  if (k.has_top_k()) find(Search::For::top_k, 32 + rows.id_bits);
  if (k.has_top_p()) find(Search::For::top_p, 32 + rows.id_bits);
  find(Search::For::draw, rows.id_bits);
}

}  // namespace plait::cuda::own
