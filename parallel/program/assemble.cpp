#include "parallel/program/assemble.h"

#include "parallel/pipeline/orders.h"
#include "parallel/pipeline/simulator.h"
#include "parallel/program/program.h"
#include "parallel/program/stage_writer.h"
#include "parallel/program/update.h"

namespace plait {
namespace {

class Assembler {
 public:
  Assembler(const Graph& graph, const Layout& layout, int rank, const BatchSpec& spec,
            int micro_batches, const std::optional<OptimizerSettings>& optimizer,
            const std::optional<Lender>& lender)
      : graph_(graph),
        here_(layout.at(rank)),
        program_{.here = here_, .groups = mesh_groups(here_)},
        buckets_(make_buckets(program_, lender ? lender->graph : graph, layout.zero, spec.precision,
                              lender ? lender->optimizer : optimizer)) {
    // The buckets are a program's first buffers, so these are the lender's.
    if (lender) {
      program_.borrowed_buffers = std::ssize(program_.buffers);
      for (Allocation& buffer : program_.buffers) buffer.bytes = 0;
      program_.shards.clear();
    }
    Ports& ports = program_.ports;
    for (const Input& input : graph.inputs) {
      const Tensor one = shape_of(input, spec);
      ports.inputs.push_back({input, add_port(one.type, micro_batches * one.rows, one.columns)});
      program_.buffers.back().stride = one.bytes();
    }
    ports.micro_batch_tokens = spec.tokens();
    ports.positions = spec.positions();
    ports.metrics = graph.metrics;
    ports.histograms = graph.histograms;
    ports.scores = graph.scores;
    if (!graph.histograms.empty()) {
      ports.bins = add_port(DType::i64, std::ssize(graph.histograms),
                            std::ranges::max(graph.histograms, {}, &Histogram::bins).bins);
    }
    ports.rates = add_port(DType::f32, 1, 3);
    ports.totals = add_port(DType::f64, 1, std::ssize(graph.metrics) + 1);
    ports.sums = ports.totals;
    if (graph.summation.is_exact) {
      ports.sums = add_port(DType::i64, 1, std::ssize(graph.metrics) + kernel::WideSum::digits + 1);
      ports.gradient_step = add_port(DType::f32, 1, 1);
      ports.gradient_steps_per_unit = spec.gradient_range().steps_per_unit();
    }
    RoutineWriter writer(program_, Routine::publish);
    if (!lender) write_publish(writer, buckets_);
  }

  void write_training(const ActionLists& order, const BatchCode& code) {
    const Ports& ports = program_.ports;
    const Index metrics = std::ssize(ports.metrics);
    RoutineWriter writer(program_, Routine::gradients);
    if (ports.bins) writer.run(kernel::Zero{ports.bins});
    program_.actions = write_batch(writer, order, code.training, code.weaves);
    if (ports.bins) writer.sum(world_group, ports.bins);
    write_shared_gradient_sums(writer, buckets_, graph_);
    const Index norm_columns = ports.is_exact() ? kernel::WideSum::digits : 1;
    write_squared_norm(writer, ports.sums.slice_columns({metrics, metrics + norm_columns}));
    write_totals(writer, code.spec);

    RoutineWriter update(program_, Routine::update);
    write_update(update, buckets_, graph_, code.optimizer,
                 ports.totals.slice_columns({metrics, metrics + 1}));
  }

  void write_evaluation(const ActionLists& order, const BatchCode& code) {
    RoutineWriter writer(program_, Routine::evaluate);
    write_batch(writer, order, code.evaluation);
    write_totals(writer, code.spec);
  }

  void write_decoding(Routine routine, const StageCode& code) {
    RoutineWriter writer(program_, routine);
    StageWriter stage(writer, buckets_, {&code, 1}, caches_);
    const Action forward;
    stage.write({forward});
    for (const Tensor& logits : code.outputs) {
      program_.ports.logits = add_port(DType::f32, logits.rows, logits.columns);
      writer.run(kernel::Copy{stage.bind(forward, logits), program_.ports.logits});
    }
  }

  Program finish() && {
    plan_memory(program_);
    return std::move(program_);
  }

 private:
  Tensor add_port(DType type, Index rows, Index columns) {
    return program_.allocate(Allocation::Kind::feeds, type, rows, columns);
  }

  // Leaves this rank's share of the loss in the sums.
  std::vector<ActionSpan> write_batch(RoutineWriter& writer, const ActionLists& order,
                                      const std::vector<StageCode>& chunks,
                                      const Weaves& weaves = {}) {
    const Ports& ports = program_.ports;
    writer.run(kernel::Zero{ports.sums});
    std::vector<ActionSpan> spans = StageWriter(writer, buckets_, chunks, caches_)
                                        .write(order[here_.index(pipeline_axis)], weaves);
    // Every tensor rank has worked out the same loss.
    if (here_.index(tensor_axis) > 0) {
      writer.run(kernel::Zero{ports.sums.slice_columns({0, std::ssize(ports.metrics)})});
    }
    return spans;
  }

  void write_totals(RoutineWriter& writer, const BatchSpec& spec) const {
    const Ports& ports = program_.ports;
    writer.sum(world_group, ports.sums);
    if (!ports.is_exact()) return;
    writer.run(kernel::RoundTotals{ports.sums, spec.loss_range().steps_per_unit(),
                                   ports.gradient_step, ports.totals});
  }

  const Graph& graph_;
  MeshRank here_;
  Program program_;
  Buckets buckets_;
  std::vector<Tensor> caches_;
};

}  // namespace

PipelineActions::PipelineActions(const Layout& layout, int micro_batches, bool weaves)
    : micro_batches(micro_batches),
      training(with_transfers(training_order(layout, micro_batches, weaves))),
      evaluation(with_transfers(evaluation_order(layout, micro_batches))) {}

Program assemble(const Graph& graph, const Layout& layout, int rank, const BatchCode& code,
                 const PipelineActions& actions, const std::optional<Lender>& lender) {
  const bool training = !code.training.empty();
  Assembler assembler(graph, layout, rank, code.spec, actions.micro_batches,
                      training ? std::optional(code.optimizer) : std::nullopt, lender);
  if (training) assembler.write_training(actions.training, code);
  assembler.write_evaluation(actions.evaluation, code);
  return std::move(assembler).finish();
}

Program assemble(const Graph& graph, const Layout& layout, int rank, const DecodingCode& code,
                 const std::optional<Lender>& lender) {
  Assembler assembler(graph, layout, rank, code.prefill_spec, 1, std::nullopt, lender);
  assembler.write_decoding(Routine::decode, code.decode);
  assembler.write_decoding(Routine::prefill, code.prefill);
  return std::move(assembler).finish();
}

}  // namespace plait
