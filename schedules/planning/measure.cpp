#include "schedules/planning/measure.h"

#include <cmath>
#include <random>

#include "core/clock.h"
#include "parallel/program/program.h"
#include "parallel/program/routine_writer.h"
#include "parallel/ranks/tree.h"
#include "parallel/runtime/state.h"
#include "parallel/runtime/trainer.h"
#include "schedules/planning/costs.h"

namespace plait {
namespace {

double largest(double mine, ProcessGroup& world) {
  return all_reduce(world, mine, [](double a, double b) { return std::max(a, b); });
}

double smallest(double mine, ProcessGroup& world) { return -largest(-mine, world); }

// Each run's time on the slowest rank. The first is left out.
std::vector<double> time_runs(const std::function<void()>& run, double seconds,
                              ProcessGroup& world) {
  run();
  world.exchange("");
  std::vector<double> times;
  for (double spent = 0; times.size() < 2 || spent < seconds; spent += times.back()) {
    const double start = seconds_now();
    run();
    times.push_back(largest(seconds_now() - start, world));
  }
  return times;
}

// Times one kernel or transfer at a time, as a program of its own.
class Bench {
 public:
  Bench(Device& device, ProcessGroup& world) : device_(device), world_(world) {}

  double kernel_seconds(int repeats, const Kernel& kernel) {
    return seconds_of(repeats, [&](RoutineWriter& writer) { writer.run(kernel); });
  }

  // Among the `size` ranks that give the same color.
  Link link(int color, int size, Index floats) {
    const auto sum_seconds = [&](int repeats, Index count) {
      const Tensor x = tensor(1, count, DType::f32);
      program_.groups.push_back({"measured", color, size});
      return seconds_of(repeats, [&](RoutineWriter& writer) { writer.sum(host_group + 1, x); });
    };
    const double latency_s = sum_seconds(16, 1) / std::log2(size);
    const Tensor x = Tensor::at(nullptr, DType::f32, 1, floats);
    return {sent_bytes({Transfer::Kind::all_reduce, x, x}, size) / sum_seconds(4, floats),
            latency_s};
  }

  Tensor tensor(Index rows, Index columns, DType type) {
    return program_.allocate(Allocation::Kind::weights, type, rows, columns);
  }

 private:
  Program empty_program() const {
    MeshRank here{.rank = world_.rank()};
    here.mesh.sizes[data_axis] = world_.size();
    return {.groups = mesh_groups(here)};
  }

  double seconds_of(int repeats, const std::function<void(RoutineWriter&)>& write) {
    RoutineWriter writer(program_, Routine::gradients);
    for (int repeat = 0; repeat < repeats; ++repeat) write(writer);
    plan_memory(program_);
    Executor executor(std::exchange(program_, empty_program()), device_, world_);
    const auto run = [&] {
      executor.run(Routine::gradients);
      executor.wait();
    };
    return median(time_runs(run, /*seconds=*/0.1, world_)) / repeats;
  }

  Device& device_;
  ProcessGroup& world_;
  Program program_ = empty_program();
};

void measure_kernels(Machine& machine, Bench& bench, Index hidden, Index floats) {
  const DType type = activation_type(machine.precision);
  machine.launch_s = bench.kernel_seconds(256, kernel::Zero{bench.tensor(1, 64, DType::f32)});

  const auto operand = [&] { return bench.tensor(floats / 1024, 1024, DType::f32); };
  const kernel::Sum add{.x = operand(), .residual = operand(), .out = operand()};
  machine.memory_bytes_per_s = 3.0 * sizeof(float) * floats / bench.kernel_seconds(4, add);

  // The model's own width, as far as that is quick.
  const bool on_cpu = machine.hardware == Hardware::cpu;
  const Index rows = on_cpu ? 512 : 8192;
  const Index width = round_up(std::min(hidden, rows), machine.tile);
  const kernel::Matmul multiply{.a = bench.tensor(rows, width, type),
                                .b = bench.tensor(2 * width, width, type),
                                .transpose_b = true,
                                .out = bench.tensor(rows, 2 * width, type)};
  const double seconds = bench.kernel_seconds(4, multiply);
  // An estimate adds a product's memory traffic to its arithmetic, so that is taken out here.
  const double traffic_s =
      (3.0 * rows + 2 * width) * width * size_of(type) / machine.memory_bytes_per_s;
  machine.flops_per_s = 4.0 * rows * width * width / std::max(seconds - traffic_s, seconds / 2);
}

}  // namespace

Machine measure_machine(Device& device, DType precision, Index hidden, World& world) {
  ProcessGroup& all = world.group();
  Machine machine = preset_machine(preset_for(device.capabilities()), {precision, world.size()});
  machine.name = "measured here";
  machine.efficiency = 1;
  machine.memory_bytes = smallest(device.available_memory(), all);
  machine.keeps_memory_back = false;
  machine.host_memory_bytes = smallest(device.available_host_memory(), all);
  // Where the hosts differ, the ranks are measured as one group.
  const int per_host = smallest(world.local_ranks(), all);
  machine.ranks_per_host = per_host == largest(world.local_ranks(), all) ? per_host : 1;

  Bench bench(device, all);
  const Index floats = machine.hardware == Hardware::cpu ? 1 << 20 : 1 << 24;
  measure_kernels(machine, bench, hidden, floats);
  const int hosts = world.size() / machine.ranks_per_host;
  if (machine.ranks_per_host > 1) {
    machine.link = bench.link(world.rank() / per_host, per_host, floats);
  }
  if (hosts > 1) machine.network = bench.link(world.rank() % machine.ranks_per_host, hosts, floats);
  // A speed that the job has no use for takes the other's value.
  if (hosts == 1) machine.network = machine.link;
  if (machine.ranks_per_host == 1) machine.link = machine.network;
  return machine;
}

std::vector<double> time_steps(const Plan& plan, int vocabulary, double seconds, Device& device,
                               ProcessGroup& world) {
  const Workload& workload = plan.workload;
  Executor executor(compile_training(workload, world.rank()), device, world);
  load_state(executor, StateKind::weight, fresh_weights(workload.seed));
  Trainer trainer(executor, workload.sequence, workload.global_batch, workload.optimizer);

  const std::size_t count = trainer.samples().size() * workload.sequence;
  std::vector<std::int32_t> ids(count + 1);
  std::minstd_rand random(trainer.samples().begin + 1);
  for (std::int32_t& id : ids) id = random() % vocabulary;
  const std::vector<float> weights(count, 1);
  const LocalBatch batch{std::span(ids).first(count), std::span(ids).last(count), weights};

  // Each is the first step, whose learning rate is safe however few steps the config has.
  const auto step = [&] {
    trainer.step(1, batch, Index{workload.global_batch} * workload.sequence);
  };
  return time_runs(step, seconds, world);
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

}  // namespace plait
