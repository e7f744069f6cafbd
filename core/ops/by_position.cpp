#include <utility>

#include "core/graph/emitter.h"
#include "core/graph/tracer.h"
#include "core/mapped.h"

namespace plait {
namespace {

// Looks its input, the positions, up in a table of the function's values.
class ByPositionOp : public Op {
 public:
  explicit ByPositionOp(std::function<float(Index)> function) : function_(std::move(function)) {}

  std::string_view name() const override { return "by_position"; }
  Signature place(const std::vector<Placement>& given) const override { return {given, given}; }

  Backward emit(Emitter& emitter) const override {
    const BatchSpec& spec = emitter.spec();
    const Index length = spec.max_positions();
    const Tensor table = emitter.constant({spec.precision, tabulated(length, function_)});
    emitter.run(kernel::Embed{emitter.input(0), 0, table.reshaped(length, 1), emitter.new_output()})
        .repeatable = true;
    return {};
  }

 private:
  std::function<float(Index)> function_;
};

}  // namespace

Value Scope::by_position(std::function<float(std::int64_t)> function) const {
  return tracer_->apply(std::make_shared<ByPositionOp>(std::move(function)), {positions()}, 1);
}

}  // namespace plait
