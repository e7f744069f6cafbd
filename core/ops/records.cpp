// Between a row for each token and a row for each record or sample. The two directions are each
// other's backward pass. A record may span context ranks, so all of them hold its row, and its
// gradient, whole.

#include "core/graph/tracer.h"
#include "core/ops/arithmetic.h"
#include "core/ops/sums.h"
#include "plait/objective.h"

namespace plait {
namespace {

// Inputs: a value, and each token's row among the records or samples.
class RegroupOp : public Op {
 public:
  explicit RegroupOp(bool sums) : sums_(sums) {}

  std::string_view name() const override { return sums_ ? "sum_rows" : "by_token"; }
  Signature place(const std::vector<Placement>& given) const override {
    const Placement whole = Placement::replicated();
    return {std::vector(given.size(), whole), {whole}, /*regroups_features=*/true};
  }

  Backward emit(Emitter& emitter) const override {
    const Tensor x = emitter.input(0);
    const Index rows = emitter.token_rows(emitter.output_info()).size();
    emitter.set_output(sums_ ? add_up(emitter, x, rows, exact::activations) : spread(emitter, x));
    return [this, x](Emitter& emitter, Tensor dy) {
      emitter.add_gradient(0, sums_ ? spread(emitter, dy)
                                    : add_up(emitter, dy, x.rows, exact::activation_gradients));
    };
  }

 private:
  static Tensor add_up(Emitter& emitter, const Tensor& x, Index rows, exact::SumRange range) {
    const SplitSum sum(emitter, range, emitter.spec().sequence, DType::f32);
    const Tensor own = sum.new_sums(rows, x.columns);
    emitter.run(kernel::EmbedBackward{.ids = emitter.input(1),
                                      .out_gradient = x,
                                      .table_gradient = own,
                                      .accumulate = false,
                                      .grid = sum.grid()});
    return sum.all_reduce(context_axis, own);
  }

  static Tensor spread(Emitter& emitter, const Tensor& x) {
    const Tensor out = emitter.temporary(emitter.input(1).rows, x.columns, x.type);
    emitter.run(kernel::Embed{emitter.input(1), 0, x, out}).repeatable = true;
    return out;
  }

  bool sums_;
};

const Input& rows_in(RowSpace space) {
  return space == RowSpace::records ? input::records : input::samples;
}

Value sum_by(RowSpace space, Value x) {
  Tracer& tracer = Tracer::of(x);
  tracer.require(tracer.type_of_numbers(x).rows == RowSpace::tokens,
                 "it sums by record a value that has no row for each token");
  return tracer.apply(std::make_shared<RegroupOp>(true), {in_fp32(x), tracer.input(rows_in(space))},
                      ValueType{x.features(), DType::f32, space});
}

}  // namespace

Value sum_by_record(Value x) { return sum_by(RowSpace::records, x); }
Value sum_by_sample(Value x) { return sum_by(RowSpace::samples, x); }

Value by_token(Value by_record) {
  Tracer& tracer = Tracer::of(by_record);
  const RowSpace space = tracer.type_of_numbers(by_record).rows;
  tracer.require(space != RowSpace::tokens, "by_token takes a value with a row for each record");
  return tracer.apply(std::make_shared<RegroupOp>(false), {by_record, tracer.input(rows_in(space))},
                      ValueType{by_record.features(), DType::f32});
}

}  // namespace plait
