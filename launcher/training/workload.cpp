#include "launcher/training/workload.h"

#include "core/error.h"
#include "launcher/config/resolve.h"

namespace plait {

Workload make_workload(const Config& config, const Network& network, const Layout& layout,
                       DType precision, const Machine& machine) {
  const Hardware hardware = machine.hardware;
  const bool in_fp8 = precision == DType::fp8;
  if (in_fp8 && config.train.exact) {
    refuse("{} is true, but the exact mode has no fp8. Set train.precision to bf16 or fp32.",
           config.keys.name("train.exact"));
  }
  // Each chunk of the loss reads and writes a trained head's whole gradient, so chunks are larger
  // unless adapters freeze the head.
  const Index cpu_loss_rows = network.has_adapters() ? 256 : 512;
  const bool fine_leaves = hardware == Hardware::cpu || config.train.fine_leaves;
  const double balance = config.train.balance_loss.value_or(config.origin.has_weights() ? 0 : 0.01);
  // Only a CPU's products take weights of a narrower type than their own.
  const bool reads_half_types = hardware == Hardware::cpu || precision != DType::f32;
  Workload workload{
      .model = network.module,
      .objective = with_balance_loss(with_z_loss(network.objective, config.train.z_loss), balance),
      .schedule = network.schedule,
      .options = schedule_options(config.parallel, config.attention),
      .lora = network.lora,
      .teacher = network.teacher,
      .vocabulary = network.config.vocab,
      .layout = layout,
      .precision = activation_type(precision),
      .summation = {config.train.exact,
                    fine_leaves ? exact::LeafSize::fine : exact::LeafSize::coarse, in_fp8},
      .half_types = reads_half_types ? network.half_types : ParameterTypes{},
      .sequence = config.data.seq_len,
      .global_batch = config.train.global_batch,
      .micro_batch = config.train.micro_batch.value_or(1),
      .auto_micro_batch = !config.train.micro_batch,
      .tuning = hardware == Hardware::cpu ? Tuning{cpu_loss_rows}
                                          : Tuning{.loss_rows = 8192,
                                                   .stores_attention_dropout = true,
                                                   .fast_adapters = true,
                                                   .widens_nf4 = true},
      .machine = machine,
      .dispatch = config.parallel.dispatch,
      .overlap = config.parallel.overlap,
      .has_documents =
          config.data.sources.packing.value_or(PackingMode::stream) != PackingMode::stream,
      .counts_every_token = config.data.sources.packing != PackingMode::records,
      .seed = static_cast<std::uint64_t>(config.train.seed),
      .optimizer = config.optimizer};
  if (workload.teacher && !reads_half_types) workload.teacher->half_types.clear();
  if (hardware == Hardware::cpu) workload.optimizer.offload = false;
  workload.optimizer.router_bias_rate =
      config.train.router_bias_rate.value_or(config.origin.has_weights() ? 0 : 1e-3);
  workload.micro_batch = micro_batch_choices(workload)[0];
  return workload;
}

}  // namespace plait
