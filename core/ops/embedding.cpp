#include <fmt/format.h>

#include "core/graph/emitter.h"
#include "core/graph/tracer.h"

namespace plait {
namespace {

// Inputs: the ids, the table.
class EmbeddingOp : public Op {
 public:
  EmbeddingOp(Index offset, Index padding_id) : offset_(offset), padding_id_(padding_id) {}

  std::string_view name() const override { return "embedding"; }
  std::string formula() const override { return fmt::format("embedding {}", offset_); }

  // A rank that holds some of the rows gives zeros for the other ids.
  Signature place(const std::vector<Placement>& given) const override {
    const Placement& table = given[1];
    if (!table.is(Placement::Kind::rows)) return {given, {table}};
    if (table.unbroken()) return {given, {Placement::partial()}};
    return {{given[0], Placement::replicated()}, {Placement::replicated()}};
  }

  Backward emit(Emitter& emitter) const override {
    const Placement& table = emitter.input_placement(1);
    const Index first_row =
        table.is(Placement::Kind::rows) ? table.extents[emitter.rank()][0].begin : 0;
    const Index first_id = first_row - offset_;
    const Tensor ids = emitter.input(0);
    emitter.run(kernel::Embed{ids, first_id, emitter.input(1), emitter.new_output()});

    return [=, this](Emitter& emitter, Tensor dy) {
      emitter.run(kernel::EmbedBackward{ids, first_id, dy, emitter.parameter_gradient(1),
                                        /*accumulate=*/true, padding_id_,
                                        emitter.gradient_grid(1, emitter.spec().sequence)});
    };
  }

 private:
  Index offset_;
  Index padding_id_;
};

}  // namespace

Value Embedding::operator()(const Scope& scope, Value ids) const {
  Tracer& tracer = Tracer::of(scope);
  tracer.require(tracer.info(ids).type.element == DType::i32,
                 "an Embedding takes token ids or positions");
  const Value table = tied_to.empty() ? tracer.declare({.name = "weight",
                                                        .rows = count,
                                                        .columns = features,
                                                        .role = Parameter::Role::table,
                                                        .deviation = deviation,
                                                        .storage = Storage::trained_unless(frozen)})
                                      : tracer.find_parameter(tied_to, count, features);
  tracer.require(offset >= 0 && offset < count,
                 "its offset must be at least 0 and below its count");
  tracer.limit_ids(ids, count - offset);
  return tracer.apply(std::make_shared<EmbeddingOp>(offset, padding_id), {ids, table}, features);
}

}  // namespace plait
