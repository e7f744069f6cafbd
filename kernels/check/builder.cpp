#include "kernels/check/builder.h"

#include <utility>

#include <fmt/format.h>

#include "core/random.h"
#include "kernels/reference/elements.h"

namespace plait::check {

int CaseBuilder::width(int awkward) const {
  return storage_ == Storage::round ? round_up(awkward, 8) : awkward;
}

double CaseBuilder::draw() { return static_cast<double>(mix(seed_, draws_++) >> 11) * 0x1p-52 - 1; }

Index CaseBuilder::guard() const {
  constexpr Index elements[] = {0, 3, 8};
  return elements[static_cast<int>(storage_)];
}

Tensor CaseBuilder::place(DType type, Index rows, Index columns, Index gap, Index guard,
                          const Values& values) {
  const Index margin = guard * size_of(type);
  const Tensor tensor{type,          static_cast<BufferId>(next_.memory.size()), rows, columns,
                      columns + gap, static_cast<std::uintptr_t>(margin)};
  // All ones are NaN in every floating-point type.
  auto& bytes = next_.memory.emplace_back(tensor.bytes() + 2 * margin, std::byte{0xff});
  Tensor on_host = tensor;
  on_host.address += reinterpret_cast<std::uintptr_t>(bytes.data());
  if (values) reference::fill(on_host, values);
  return tensor;
}

Tensor CaseBuilder::matrix(DType type, Index rows, Index columns, const Values& values) {
  // Gaps differ, so that a kernel cannot get by with another operand's stride.
  const Index gap = guard() * static_cast<Index>(1 + next_.memory.size() % 3);
  return place(type, rows, columns, gap, guard(), values);
}

Tensor CaseBuilder::contiguous(DType type, Index rows, Index columns, const Values& values) {
  return place(type, rows, columns, 0, guard(), values);
}

Tensor CaseBuilder::aligned(DType type, Index rows, Index columns, const Values& values) {
  return place(type, rows, columns, 0, 0, values);
}

CaseBuilder::Values CaseBuilder::uniform(double radius, double centre) {
  return [=, this](Index, Index) { return centre + radius * draw(); };
}

Tensor CaseBuilder::input(Index rows, Index columns, double radius, double centre) {
  return matrix(type_, rows, columns, uniform(radius, centre));
}

Tensor CaseBuilder::gradient(Index rows, Index columns) {
  return matrix(DType::f32, rows, columns, uniform());
}

Tensor CaseBuilder::sum(Index rows, Index columns, bool accumulate) {
  return accumulate ? gradient(rows, columns) : matrix(DType::f32, rows, columns);
}

Tensor CaseBuilder::eighths(Index rows, Index columns) {
  return matrix(type_, rows, columns, [&](Index, Index) { return std::round(8 * draw()) / 8; });
}

Tensor CaseBuilder::steps(Index rows, Index columns, double radius) {
  return matrix(DType::i64, rows, columns, uniform(radius));
}

Tensor CaseBuilder::flag() {
  return contiguous(DType::i64, 1, 1, [](Index, Index) { return 0; });
}

Tensor CaseBuilder::ids(Index rows, const std::function<Index(Index)>& id) {
  return contiguous(DType::i32, rows, 1, [&](Index r, Index) { return id(r); });
}

Tensor CaseBuilder::scalar(double value) {
  return contiguous(DType::f64, 1, 1, [=](Index, Index) { return value; });
}

kernel::DropoutMask CaseBuilder::dropout(float probability) {
  if (probability == 0) return {};
  const auto origin = [](Index, Index c) { return c == 0 ? /*step*/ 17 : /*sample*/ 5; };
  return {probability, mix(seed_, draws_++), contiguous(DType::i32, 1, 2, origin)};
}

KernelCase& CaseBuilder::add(std::string_view options, const Kernel& kernel) {
  constexpr std::string_view storages[] = {"dense", "strided", "round"};
  next_.name = fmt::format("{}/{}/{}/{}", name_of(kernel), options, name_of(type_),
                           storages[static_cast<int>(storage_)]);
  next_.type = type_;
  next_.kernel = kernel;
  next_.tolerance = 1e-5;
  return cases_.emplace_back(std::exchange(next_, {}));
}

KernelCase& CaseBuilder::add_rounding(std::string_view options, const Kernel& kernel) {
  KernelCase& added = add(options, kernel);
  if (type_ == DType::bf16) added.tolerance = 0x1p-7;
  return added;
}

}  // namespace plait::check

namespace plait {

std::vector<KernelCase> kernel_cases() {
  using enum check::Storage;
  std::vector<KernelCase> cases;
  for (const DType type : {DType::f32, DType::bf16}) {
    for (const check::Storage storage : {dense, strided, round}) {
      check::CaseBuilder builder(cases, type, storage, mix(0, cases.size()));
      add_dense_cases(builder);
      add_attention_cases(builder);
      add_training_cases(builder);
      add_exact_cases(builder);
      add_expert_cases(builder);
      add_draw_cases(builder);
      add_narrow_cases(builder);
      add_recurrent_cases(builder);
    }
  }
  return cases;
}

}  // namespace plait
