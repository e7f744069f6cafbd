// Times kernels on the CPU device. Prints one line for each job: the seconds of every launch.
//
//   time_kernel THREADS SECONDS JOB...
//
// A job is "nn|nt|tn ROWS COLUMNS DEPTH" for a matrix product with those transpositions, or
// "attention SAMPLES HEADS SEQUENCE HEAD_SIZE [DROPOUT]" for flash attention's two passes.

#include <sstream>
#include <string>
#include <vector>

#include "core/clock.h"
#include "core/error.h"
#include "core/random.h"
#include "kernels/registry.h"

namespace plait {
namespace {

using namespace kernel;

class Job {
 public:
  Job(Device& device, const std::string& text) : device_(device) {
    std::istringstream words(text);
    std::string kind;
    int a = 0, b = 0, c = 0, d = 0;
    float dropout = 0;
    words >> kind >> a >> b >> c >> d >> dropout;
    const bool sized = std::min({a, b, c}) > 0;
    if (sized && d > 0 && kind == "attention") {
      add_attention({.samples = a, .queries = c, .keys = c, .heads = b, .head_size = d}, dropout);
    } else if (sized && (kind == "nn" || kind == "nt" || kind == "tn")) {
      add_product(kind[0] == 't', kind[1] == 't', a, b, c);
    } else {
      refuse("'{}' is no job. Try 'nt 2048 2048 512' or 'attention 4 8 512 64'.", text);
    }
    for (const Kernel& kernel : kernels_) device.prepare(kernel);
  }

  double seconds() const {
    const double start = seconds_now();
    for (const Kernel& kernel : kernels_) device_.launch(kernel);
    return seconds_now() - start;
  }

 private:
  Tensor random(Index rows, Index columns) {
    memory_.push_back(device_.allocate(rows * columns * sizeof(float)));
    const Tensor x = Tensor::at(memory_.back().get(), DType::f32, rows, columns);
    for (Index i = 0; i < x.size(); ++i) {
      x.data<float>()[i] = static_cast<std::int32_t>(mix(memory_.size(), i)) * 0x1p-31F;
    }
    return x;
  }

  void add_product(bool transpose_a, bool transpose_b, Index rows, Index columns, Index depth) {
    kernels_ = {Matmul{transpose_a ? random(depth, rows) : random(rows, depth),
                       transpose_a,
                       transpose_b ? random(columns, depth) : random(depth, columns),
                       transpose_b,
                       {},
                       random(rows, columns)}};
  }

  // Queries, keys and values lie side by side, as a model's projection leaves them.
  void add_attention(const HeadLayout& layout, float dropout) {
    const Index tokens = layout.samples * layout.queries;
    const Index width = layout.heads * layout.head_size;
    const auto third = [&](const Tensor& x, int i) {
      return x.slice_columns({i * width, (i + 1) * width});
    };
    const Tensor qkv = random(tokens, 3 * width);
    const Tensor gradient = random(tokens, 3 * width);
    const DropoutMask mask{dropout, 1, Tensor::at(origin_, DType::i32, 1, 2)};
    const FlashAttention forward{layout,
                                 {.scale = 0.125F, .dropout = dropout > 0 ? mask : DropoutMask{}},
                                 third(qkv, 0),
                                 third(qkv, 1),
                                 third(qkv, 2),
                                 random(tokens, width),
                                 random(layout.samples * layout.heads, layout.queries)};
    kernels_ = {forward, FlashAttentionBackward{forward, random(tokens, width), third(gradient, 0),
                                                third(gradient, 1), third(gradient, 2)}};
  }

  Device& device_;
  std::int32_t origin_[2] = {1, 0};
  std::vector<std::shared_ptr<void>> memory_;
  std::vector<Kernel> kernels_;
};

void time_jobs(const std::vector<std::string>& arguments) {
  if (arguments.size() < 3) refuse("Usage: time_kernel THREADS SECONDS JOB...");
  const auto device = open_device("cpu", {.threads = std::max(1, std::stoi(arguments[0]))});
  for (std::size_t i = 2; i < arguments.size(); ++i) {
    const Job job(*device, arguments[i]);
    job.seconds();  // Touches the scratch and starts the threads.
    const double end = seconds_now() + std::stod(arguments[1]);
    do {
      fmt::print("{} ", job.seconds());
    } while (seconds_now() < end);
    fmt::print("\n");
  }
}

}  // namespace
}  // namespace plait

int main(int count, char** arguments) {
  try {
    plait::time_jobs({arguments + 1, arguments + count});
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 2;
  }
}
