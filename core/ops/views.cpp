#include "core/ops/views.h"

#include "core/mapped.h"

namespace plait {

Tensor emit_join(Emitter& emitter, const std::vector<Tensor>& parts) {
  Index width = 0;
  for (const Tensor& part : parts) width += part.columns;
  const Tensor whole = emitter.temporary(parts[0].rows, width, parts[0].type);
  Range run;
  for (const Tensor& part : parts) {
    run = {run.end, run.end + part.columns};
    emitter.run(kernel::Copy{part, whole.slice_columns(run)}).view = true;
  }
  return whole;
}

std::vector<Tensor> output_gradients(Emitter& emitter, const std::vector<Tensor>& outputs) {
  return tabulated(outputs.size(), [&](int output) {
    const Tensor gradient = emitter.output_gradient(output);
    return gradient ? gradient : emitter.zeros(outputs[output]);
  });
}

}  // namespace plait
