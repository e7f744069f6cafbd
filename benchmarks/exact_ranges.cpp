// Trains a config on one CPU rank in the exact mode, and prints how much of each grid its sums use.
// Usage: exact_ranges [CONFIG] [KEY=VALUE...]

#include <cmath>
#include <map>

#include <fmt/format.h>

#include "launcher/config/resolve.h"
#include "launcher/registry.h"
#include "launcher/run/run_folder.h"
#include "launcher/training/compute.h"
#include "launcher/training/steps.h"
#include "launcher/training/training_data.h"
#include "launcher/training/workload.h"
#include "parallel/runtime/state.h"

namespace plait {
namespace {

// Of one kind of sum, over all steps.
struct Use {
  int spare_bits = 40;            // Between the largest leaf and its limit.
  double least_steps = HUGE_VAL;  // The least root mean square of any kernel's result, in steps.
};

class Watcher {
 public:
  explicit Watcher(Device& device) : device_(device) {}

  void operator()(const kernel::Matmul& k) {
    const char* kind = k.transpose_a   ? "matrices' gradients"
                       : k.transpose_b ? "activations"
                                       : "activations' gradients";
    watch(kind, k, &kernel::Matmul::out);
  }
  void operator()(const kernel::ColumnSum& k) {
    watch("biases' gradients", k, &kernel::ColumnSum::out);
  }
  void operator()(const kernel::EmbedBackward& k) {
    watch("embeddings' gradients", k, &kernel::EmbedBackward::table_gradient);
  }
  void operator()(kernel::NormalizeBackward k) {
    k.bias_gradient = {};
    watch("norms' gradients", k, &kernel::NormalizeBackward::weight_gradient);
  }
  void operator()(const kernel::SumNormalizeBackward& k) {
    (*this)(k.normalize);
    (*this)(k.bias);
  }
  void operator()(const auto& /*without a grid*/) {}

  void print() const {
    fmt::print("{:<24}{:>22}{:>28}\n", "Sums for", "bits above the largest",
               "bits below the smallest");
    for (const auto& [kind, use] : uses_) {
      fmt::print("{:<24}{:>22}{:>28.0f}\n", kind, use.spare_bits,
                 std::floor(std::log2(use.least_steps)));
    }
  }

 private:
  // Runs the kernel again, into sums of its own, with ever higher limits until all leaves fit.
  template <class K>
  void watch(const char* kind, K k, Tensor K::* sums) {
    if (!k.grid || !(k.*sums)) return;
    Use& use = uses_[kind];
    steps_.resize((k.*sums).size());
    k.*sums = Tensor::at(steps_.data(), DType::i64, (k.*sums).rows, (k.*sums).columns);
    k.accumulate = false;
    std::int64_t out_of_range = 0;
    k.grid.out_of_range = Tensor::at(&out_of_range, DType::i64, 1, 1);
    for (const float limit = k.grid.limit; use.spare_bits >= 0; --use.spare_bits) {
      k.grid.limit = std::ldexp(limit, -use.spare_bits);
      device_.launch(k);
      if (std::exchange(out_of_range, 0) == 0) break;
    }
    double squares = 0;
    double count = 0;
    for (const double steps : steps_) {
      squares += steps * steps;
      count += steps != 0 ? 1 : 0;
    }
    if (count > 0) use.least_steps = std::min(use.least_steps, std::sqrt(squares / count));
  }

  Device& device_;
  std::map<std::string, Use> uses_;
  std::vector<std::int64_t> steps_;
};

void measure(const Config& config, World& world) {
  const Model model = load_model(model_spec(config), make_registry(), world.reporter());
  const TrainingData data = open_training_data(data_spec(config), model, world.reporter());
  const Compute compute = open_compute(config.train, config.keys, world);
  Workload workload = make_workload(config, model.network, {}, compute.precision, compute.machine);
  prepare_for(data, workload);
  Executor executor(compile_training(workload, 0), *compute.device, world.group());
  Trainer trainer(executor, workload.sequence, workload.global_batch, workload.optimizer);
  BatchReader batches(data.train, workload.global_batch, trainer.samples());
  load_state(executor, StateKind::weight, model.network.weights);

  Watcher watcher(*compute.device);
  executor.observe([&](const Instruction& instruction, double /*start_s*/, double /*end_s*/) {
    if (const auto* kernel = std::get_if<Kernel>(&instruction)) std::visit(watcher, *kernel);
  });
  double highest_loss = 0;
  double highest_norm = 0;
  for (Index step = 1; step <= config.train.steps; ++step) {
    const StepResult result =
        train_step(trainer, batches, step, (step - 1) * workload.global_batch);
    highest_loss = std::max(highest_loss, result.loss);
    highest_norm = std::max(highest_norm, result.gradient_norm);
  }
  fmt::print("The loss reached {:.4g}, and the gradient's norm {:.4g}.\n", highest_loss,
             highest_norm);
  watcher.print();
}

}  // namespace
}  // namespace plait

int main(int count, char** arguments) {
  std::vector<std::string> overrides(arguments + 1, arguments + count);
  std::string file;
  if (!overrides.empty() && overrides[0].find('=') == std::string::npos) {
    file = overrides[0];
    overrides.erase(overrides.begin());
  }
  overrides.insert(overrides.end(),
                   {"train.exact=true", "train.device=cpu", "train.precision=fp32"});
  plait::World world;
  return world.run([&] {
    plait::measure(plait::load_config(file, overrides), world);
    return 0;
  });
}
