#pragma once

#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include "kernels/check/check.h"

namespace plait::check {

// How a case's matrices lie in memory: packed, with odd gaps, or aligned to 8 elements.
enum class Storage { dense, strided, round };

// Makes the cases of one type and storage. Operands belong to the case that is added next.
class CaseBuilder {
 public:
  using Values = std::function<double(Index row, Index column)>;

  CaseBuilder(std::vector<KernelCase>& cases, DType type, Storage storage, std::uint64_t seed)
      : cases_(cases), type_(type), storage_(storage), seed_(seed) {}

  DType type() const { return type_; }
  Storage storage() const { return storage_; }
  // `awkward`, or the next multiple of 8 in `round` storage.
  int width(int awkward) const;
  // The next number of a seeded series, in [-1, 1).
  double draw();

  // NaN unless there are `values`. A contiguous matrix has no gaps in any storage.
  Tensor matrix(DType type, Index rows, Index columns, const Values& values = {});
  Tensor contiguous(DType type, Index rows, Index columns, const Values& values = {});
  // Contiguous, and at the start of its buffer.
  Tensor aligned(DType type, Index rows, Index columns, const Values& values = {});

  Values uniform(double radius = 1, double centre = 0);
  Tensor input(Index rows, Index columns, double radius = 1, double centre = 0);
  Tensor output(Index rows, Index columns) { return matrix(type_, rows, columns); }
  // An fp32 sum that already holds something.
  Tensor gradient(Index rows, Index columns);
  // An fp32 sum that holds something if a kernel is to `accumulate` into it, and else NaN.
  Tensor sum(Index rows, Index columns, bool accumulate);
  // Eighths from -1 to 1, whose products and sums fp32 holds exactly.
  Tensor eighths(Index rows, Index columns);
  // A weight in nf4, whose runs go on from one row to the next.
  Tensor quantized(Index rows, Index columns);
  // For a grid: int64 sums that already hold something, and its `out_of_range`.
  Tensor steps(Index rows, Index columns, double radius = 100);
  Tensor flag();
  SumGrid grid(float steps_per_unit) { return {steps_per_unit, 1024, flag()}; }
  Tensor ids(Index rows, const std::function<Index(Index)>& id);
  Tensor scalar(double value);
  kernel::DropoutMask dropout(float probability);

  void run_before(const Kernel& kernel) { next_.before.push_back(kernel); }
  // The tolerance starts at what sums in fp32 need.
  KernelCase& add(std::string_view options, const Kernel& kernel);
  // For a kernel that may round an intermediate result to the case's type.
  KernelCase& add_rounding(std::string_view options, const Kernel& kernel);

 private:
  Tensor place(DType type, Index rows, Index columns, Index gap, Index guard, const Values& values);
  Index guard() const;

  std::vector<KernelCase>& cases_;
  KernelCase next_;
  DType type_;
  Storage storage_;
  std::uint64_t seed_;
  std::uint64_t draws_ = 0;
};

void add_dense_cases(CaseBuilder& b);
void add_attention_cases(CaseBuilder& b);
void add_training_cases(CaseBuilder& b);
void add_exact_cases(CaseBuilder& b);
void add_expert_cases(CaseBuilder& b);
void add_narrow_cases(CaseBuilder& b);  // nf4 and fp8.
void add_recurrent_cases(CaseBuilder& b);
void add_draw_cases(CaseBuilder& b);
void add_head_cases(CaseBuilder& b);  // QK-norm, RoPE and GQA's sums.

}  // namespace plait::check
