#include "core/graph/stage_code.h"

#include "core/units.h"

namespace plait {

void for_each_tensor(Transfer& transfer, const std::function<void(Tensor&, Access)>& visit) {
  if (transfer.input) visit(transfer.input, Access::read);
  for (Tensor* table : {&transfer.runs.own, &transfer.runs.of_peers}) {
    if (*table) visit(*table, Access::read);
  }
  if (transfer.output)
    visit(transfer.output, transfer.is_routed() ? Access::update : Access::write);
}

void for_each_tensor(Step& step, const std::function<void(Tensor&, Access)>& visit) {
  std::visit([&](auto& work) { for_each_tensor(work, visit); }, step.work);
}

void for_each_tensor(const Step& step, const std::function<void(const Tensor&, Access)>& visit) {
  for_each_tensor(const_cast<Step&>(step),
                  [&](Tensor& tensor, Access access) { visit(tensor, access); });
}

Tensor StageCode::declare(Buffer::Role role, int index, DType type, Index rows, Index columns) {
  const Index stride = Tensor::row_size(type, columns);
  return {type, add({role, index, bytes_for(rows, stride * size_of(type))}), rows, columns, stride};
}

}  // namespace plait
