// Plait with schedules that change what a Llama computes.

#include <plait/main.h>

namespace {

using namespace plait;

// Llama's own schedule, with `change` applied to each MLP's result.
ScheduleFunction after_each_mlp(const Module& change) {
  return [change](Schedule& s, const ScheduleOptions& options) {
    schedule_decoder(s, options);
    s["blocks.*.mlp"].replace([change](const Module& mlp) -> Module {
      return [=](const Scope& scope, Value x) { return change(scope, mlp(scope, x)); };
    });
  };
}

Value halved(const Scope& /*scope*/, Value x) { return x * 0.5F; }

Value with_gain(const Scope& scope, Value x) {
  return x * scope.call("gain", Vector{.features = x.features(), .mean = 1});
}

Value with_penalty(const Scope& scope, Value x) {
  scope.add_loss("size_loss", x * x);
  return x;
}

}  // namespace

int main(int argc, char** argv) {
  return run_main(argc, argv,
                  {.schedules = {{"halved", after_each_mlp(halved)},
                                 {"gain", after_each_mlp(with_gain)},
                                 {"penalty", after_each_mlp(with_penalty)}}});
}
