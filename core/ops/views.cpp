#include "core/ops/views.h"

namespace plait {

std::vector<Tensor> emit_split(Emitter& emitter, const Tensor& x,
                               const std::vector<Index>& widths) {
  std::vector<Tensor> parts;
  Range run;
  for (const Index width : widths) {
    run = {run.end, run.end + width};
    parts.push_back(emit_join(emitter, {x.slice_columns(run)}));
  }
  return parts;
}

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

}  // namespace plait
