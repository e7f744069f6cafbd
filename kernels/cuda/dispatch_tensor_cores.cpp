// The choice between our Hopper and our Ampere kernels, for GEMMs and flash attention.
//
// Hopper's kernels lean on much that a compiler or a driver could get wrong. So before one is first
// used on a GPU, it must give the result of its Ampere counterpart on a small case. If it does not,
// or if it stalls, that is reported, and the counterpart runs from then on.

#include <cmath>
#include <vector>

#include "core/error.h"
#include "core/random.h"
#include "kernels/cuda/calls/gemm_call.h"
#include "kernels/cuda/dispatch.h"
#include "kernels/cuda/own/kernels.h"
#include "kernels/cuda/own/tensor_core_kernels.h"

namespace plait::cuda {
namespace {

using kernel::FlashAttention;
using kernel::FlashAttentionBackward;

// Makes a small case's operands in scratch memory. Every Bench makes the same values.
class Bench {
 public:
  explicit Bench(Queue& queue) : queue_(queue) {}

  Queue& queue() const { return queue_; }

  // From -1 to 1, or whole numbers in int64. Its rows are aligned.
  Tensor random(DType type, Index rows, Index columns) {
    const auto fill = [&](auto convert) {
      std::vector<decltype(convert(0.0F))> values(rows * round_up(columns, 8));
      for (auto& value : values) value = convert((mix(0, ++draws_) >> 40) * 0x1p-23F - 1);
      return upload(type, rows, values).slice_columns({0, columns});
    };
    if (type == DType::bf16) return fill([](float x) { return float_to_bf16(x); });
    if (type == DType::f32) return fill([](float x) { return x; });
    return fill([](float x) { return static_cast<std::int64_t>(x * 1000); });
  }
  Tensor integers(Index rows, const std::vector<std::int32_t>& values) {
    return upload(DType::i32, rows, values);
  }
  Tensor flag() { return upload(DType::i64, 1, std::vector<std::int64_t>{0}); }

 private:
  template <class T>
  Tensor upload(DType type, Index rows, const std::vector<T>& values) {
    const Tensor x = queue_.scratch(type, rows, std::ssize(values) / rows);
    queue_.write(x, values.data());
    return x;
  }

  Queue& queue_;
  std::uint64_t draws_ = 0;
};

// The gaps between its rows included.
template <class T>
std::vector<T> read(Queue& queue, const Tensor& x) {
  std::vector<T> values(x.bytes() / sizeof(T));
  queue.read(x, values.data());
  return values;
}

bool have_same_bits(Queue& queue, const Tensor& got, const Tensor& wanted) {
  return read<std::byte>(queue, got) == read<std::byte>(queue, wanted);
}

// The two attention kernels take other steps, so they round their weights differently.
bool are_close(Queue& queue, const Tensor& got, const Tensor& wanted) {
  const auto values_of = [&](const Tensor& x) {
    if (x.type == DType::f32) return read<float>(queue, x);
    std::vector<float> values;
    for (const auto bits : read<std::uint16_t>(queue, x)) values.push_back(bf16_to_float(bits));
    return values;
  };
  const std::vector<float> a = values_of(got), b = values_of(wanted);
  const float largest = std::abs(std::ranges::max(b, {}, [](float x) { return std::abs(x); }));
  const float allowed = largest * (got.type == DType::f32 ? 1e-4F : 2e-2F);
  return std::ranges::equal(a, b, [&](float x, float y) { return std::abs(x - y) <= allowed; });
}

template <class K>
struct SmallCase {
  K kernel;
  std::vector<Tensor> outputs;
  bool (*agree)(Queue&, const Tensor& got, const Tensor& wanted);
};

// A product like `k`, with several tiles that end early, and enough depth to go round the stages.
// With `experts`, the weights or their gradients are stacked, and 260 rows are routed.
kernel::Matmul small_product(Bench& bench, kernel::Matmul k, Index experts = 1) {
  const bool sums_rows = experts > 1 && k.transpose_a;
  const Index rows = sums_rows ? 140 : 260, columns = 267, depth = sums_rows ? 260 : 163;
  const auto operand = [&](bool transposed, Index height, Index width, Index count) {
    return transposed ? bench.random(DType::bf16, count * width, height)
                      : bench.random(DType::bf16, count * height, width);
  };
  k.a = operand(k.transpose_a, rows, depth, 1);
  k.b = operand(k.transpose_b, depth, columns, sums_rows ? 1 : experts);
  k.out = bench.random(k.out.type, sums_rows ? experts * rows : rows, columns);
  if (k.bias) k.bias = bench.random(k.out.type, 1, columns);
  if (k.grid) k.grid = {0x1p30F, 1024, bench.flag()};
  k.leaves = {.size = 88};
  return k;
}

std::vector<Tensor> outputs_of(const kernel::Matmul& k) {
  return k.grid ? std::vector{k.out, k.grid.out_of_range} : std::vector{k.out};
}

SmallCase<own::MatmulBatch> small_case(Bench& bench, const own::MatmulBatch& like) {
  const own::MatmulBatch k = {small_product(bench, like)};
  return {k, outputs_of(k), have_same_bits};
}

SmallCase<kernel::GroupedMatmul> small_case(Bench& bench, const kernel::GroupedMatmul& like) {
  // Two leaves for each expert, of which the second has no rows.
  const kernel::Routing routing = {3, bench.integers(1, {0, 70, 150, 150, 150, 159, 227})};
  const kernel::GroupedMatmul k = {small_product(bench, like, routing.experts), routing};
  return {k, outputs_of(k), have_same_bits};
}

// Two samples of two heads that share their keys. Each has a document of two blocks, and a short
// one.
SmallCase<FlashAttention> small_case(Bench& bench, const FlashAttention& like) {
  constexpr int samples = 2, tokens = 203, heads = 2, boundary = 170;
  const int size = like.layout.head_size;
  std::vector<std::int32_t> documents;
  for (int token = 0; token < samples * tokens; ++token) {
    const bool is_first = token % tokens < boundary;
    documents.insert(documents.end(), {is_first ? 0 : boundary, is_first ? boundary : tokens});
  }
  const auto by_token = [&](int count) {
    return bench.random(DType::bf16, samples * tokens, count * size);
  };
  FlashAttention k = {
      {samples, tokens, tokens, heads, size, 0, /*group=*/heads},
      {.scale = 0.5F, .visibility = {.documents = bench.integers(samples * tokens, documents)}},
      by_token(heads),
      by_token(1),
      by_token(1),
      by_token(heads),
      bench.queue().scratch(DType::f32, samples * heads, tokens)};
  if (like.softmax_options.dropout.probability > 0) {
    k.softmax_options.dropout = {0.25F, /*site=*/1, bench.integers(1, {0, 0})};
  }
  if (like.softmax_options.drawn_dropout) {
    kernel::DrawDropout draw = {k.layout, k.softmax_options};
    draw.out = bench.queue().scratch(DType::i32, samples * heads, 8 * draw.tiles().count());
    own::run(bench.queue(), draw);
    k.softmax_options.drawn_dropout = draw.out;
  }
  return {k, {k.out, k.log_sum_exp}, are_close};
}

SmallCase<FlashAttentionBackward> small_case(Bench& bench, const FlashAttentionBackward& like) {
  const FlashAttention forward = small_case(bench, like.forward).kernel;
  own::ampere::run(bench.queue(), forward);
  const auto shaped = [&](const Tensor& x) { return bench.random(x.type, x.rows, x.columns); };
  const FlashAttentionBackward k = {forward, shaped(forward.out), shaped(forward.q),
                                    shaped(forward.k), shaped(forward.v)};
  return {k, {k.q_gradient, k.k_gradient, k.v_gradient}, are_close};
}

// How the Hopper kernel failed. Empty if it did not.
template <class K>
const char* fault_in(Queue& queue, const K& like) {
  Bench for_ampere(queue), for_hopper(queue);
  const SmallCase<K> wanted = small_case(for_ampere, like), got = small_case(for_hopper, like);
  const Tensor stalled = for_hopper.integers(1, {0});
  own::ampere::run(queue, wanted.kernel);
  // On so few multiprocessors, each block takes several tiles.
  own::hopper::run({queue, 2, stalled.data<std::int32_t>()}, got.kernel);
  if (read<std::int32_t>(queue, stalled)[0] != 0) return "It stalled.";
  const auto agree = [&](const Tensor& x, const Tensor& y) { return got.agree(queue, x, y); };
  return std::ranges::equal(got.outputs, wanted.outputs, agree) ? "" : "It gave another result.";
}

std::string name_of(std::string_view what, const kernel::Matmul& k) {
  return fmt::format("{} (a{} b{}{}{} {} {})", what, k.transpose_a ? "ᵀ" : "",
                     k.transpose_b ? "ᵀ" : "", k.bias ? " + bias" : "", k.grid ? " on a grid" : "",
                     k.accumulate ? "added to" : "into", plait::name_of(k.out.type));
}

std::string name_of(std::string_view what, const FlashAttention& k) {
  const kernel::SoftmaxOptions& options = k.softmax_options;
  return fmt::format("{} (heads of {}{}{})", what, k.layout.head_size,
                     options.dropout.probability > 0 ? ", dropout" : "",
                     options.drawn_dropout ? " drawn ahead" : "");
}

// Kernels of one name take the same paths through the same code.
std::string name_of(const own::MatmulBatch& k) { return name_of("products", k); }
std::string name_of(const kernel::GroupedMatmul& k) { return name_of("experts' products", k); }
std::string name_of(const FlashAttention& k) { return name_of("attention", k); }
std::string name_of(const FlashAttentionBackward& k) {
  return name_of("attention's backward pass", k.forward);
}

template <class K>
bool takes_hopper(Queue& queue, const K& like) {
  if (!queue.chip().has_wgmma || !own::hopper::suits(like)) return false;
  const std::string name = name_of(like);
  if (const auto known = queue.verdicts.find(name); known != queue.verdicts.end()) {
    return known->second;
  }
  std::string fault;
  const bool checked = queue.run_now([&] {
    try {
      fault = fault_in(queue, like);
    } catch (const RunError& error) {
      fault = error.what();
    }
  });
  // No check can run during a capture. The executor runs each step once before it captures it.
  if (!checked) return false;
  if (!fault.empty()) {
    queue.report_fall_back(fmt::format(
        "The Hopper kernel for {} failed its check, so the slower Ampere kernel runs. {} "
        "PLAIT_CUDA_DISABLE=hopper does without all Hopper kernels.",
        name, fault));
  }
  return queue.verdicts[name] = fault.empty();
}

template <class K>
void run_on_tensor_cores(Queue& queue, const K& k) {
  takes_hopper(queue, k) ? own::hopper::run({queue}, k) : own::ampere::run(queue, k);
}

// Read by rows, a column-major matrix is its transpose.
Tensor by_rows(const GemmMatrix& x) {
  return Tensor::at(x.data, x.type, x.columns, x.leading).slice_columns({0, x.rows});
}

}  // namespace

bool runs_on_hopper(Queue& queue, const FlashAttentionBackward& k) {
  return takes_hopper(queue, k);
}

// A GemmCall is column-major, outᵀ = bᵀ aᵀ, so its b is the left operand here.
void own::multiply(Queue& queue, const GemmCall& call, const SumGrid& grid, const Leaves& leaves) {
  const Tensor bias = call.bias ? Tensor::at(call.bias, call.d.type, 1, call.d.rows) : Tensor{};
  const kernel::Matmul first = {by_rows(call.b),
                                call.transpose_b,
                                by_rows(call.a),
                                call.transpose_a,
                                bias,
                                by_rows(call.d),
                                call.accumulate,
                                grid,
                                leaves};
  run_on_tensor_cores(queue, MatmulBatch{first, call.batches, call.b.batch_stride,
                                         call.a.batch_stride, call.d.batch_stride});
}

void own::run(Queue& queue, const kernel::GroupedMatmul& k) { run_on_tensor_cores(queue, k); }
void own::run(Queue& queue, const kernel::FlashAttention& k) { run_on_tensor_cores(queue, k); }
void own::run(Queue& queue, const kernel::FlashAttentionBackward& k) {
  run_on_tensor_cores(queue, k);
}

}  // namespace plait::cuda
