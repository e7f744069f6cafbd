// resave CONFIG [KEY=VALUE...]: loads the output's checkpoint as `train` does, and saves it as the
// next step's without training. That shows what a layout has loaded.

#include "launcher/checkpoint/checkpointer.h"
#include "launcher/checkpoint/saver.h"
#include "launcher/config/resolve.h"
#include "launcher/run/run_folder.h"
#include "launcher/training/compute.h"
#include "launcher/training/training_data.h"
#include "launcher/training/workload.h"

namespace plait {
namespace {

int resave(const Config& config, World& world) {
  const Registry registry = make_registry({});
  const Model model = load_model(model_spec(config), registry);
  const TrainingData data = open_training_data(data_spec(config), model, world.reporter());
  const Compute compute = open_compute(config.train, config.keys, world);
  const Workload workload =
      make_workload(config, model.network,
                    resolve_layout(config.parallel, config.train, world.size(),
                                   model.network.config, config.keys),
                    compute.precision, preset_machine("cpu", {}));
  Executor executor(compile_training(workload, world.rank()), *compute.device, world.group());
  Trainer trainer(executor, workload.sequence, workload.global_batch, workload.optimizer);

  CheckpointStore store(world.group(), *config.output);
  Checkpointer checkpointer(model_spec(config), model, data_spec(config), data, config.optimizer,
                            registry, world.group(), store);
  checkpointer.restore(trainer);
  RunPosition position = checkpointer.resumes_at().value();
  ++position.step;
  Saver saver(executor, world.group(), store, {});
  saver.start(checkpointer.info_at(position, trainer), {});
  saver.finish();
  return 0;
}

}  // namespace
}  // namespace plait

int main(int argc, char** argv) {
  plait::World world;
  return world.run([&] {
    return plait::resave(plait::load_config(std::vector<std::string>(argv + 1, argv + argc)),
                         world);
  });
}
