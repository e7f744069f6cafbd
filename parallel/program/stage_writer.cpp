#include "parallel/program/stage_writer.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

namespace plait {
namespace {

using Kind = Action::Kind;
using Role = Buffer::Role;

bool writes(Role role, const Kernel& kernel, const StageCode& code) {
  bool any = false;
  for_each_tensor(kernel, [&](const Tensor& tensor, Access access) {
    any = any || (access != Access::read && code.has_role(tensor, role));
  });
  return any;
}

constexpr int fewest_periods = 3;

// By micro-batch: its actions, and the computation after them, which its last transfers overlap.
std::vector<Range> lifetimes_of(std::span<const Action> actions) {
  std::vector<Range> lifetimes(std::ranges::max(actions, {}, &Action::micro_batch).micro_batch + 1);
  Index end = std::ssize(actions);
  for (Index index = end - 1; index >= 0; --index) {
    for (const Action& pass : actions[index].passes()) {
      Range& lifetime = lifetimes[pass.micro_batch];
      lifetime = {index, std::max(lifetime.end, end)};
    }
    if (actions[index].computes()) end = index + 1;
  }
  return lifetimes;
}

Action advanced(Action action, int micro_batches) {
  action.micro_batch += micro_batches;
  if (action.is_woven()) action.forward_micro_batch += micro_batches;
  return action;
}

// A run of one rank's actions in which each period does what the one before it did, for later
// micro-batches.
struct SteadyState {
  Index begin = 0;        // The first period's first action.
  Index period = 0;       // In actions.
  int micro_batches = 0;  // How far each period advances.
  int periods = 0;        // At least 3.
};

// The run leaves out the first and the last micro-batch, which start and end the gradients' sums.
// A period outlasts any micro-batch, so that what one period starts, the next one ends. Empty if
// there are too few micro-batches, or if all are in flight at once, as under gpipe.
std::optional<SteadyState> find_steady_state(std::span<const Action> actions) {
  const std::vector<Range> lifetimes = lifetimes_of(actions);
  const Index longest = std::ranges::max(lifetimes, {}, &Range::size).size();
  const Range inner = {lifetimes.front().end, lifetimes.back().begin};
  const int middle = std::ssize(lifetimes) / 2;

  for (int advance = 1; advance <= std::ssize(lifetimes) / fewest_periods; ++advance) {
    const Index period = lifetimes[middle].begin - lifetimes[middle - advance].begin;
    if (period < longest) continue;
    const auto repeats = [&](Index index) {
      return inner.contains(index) && inner.contains(index + period) &&
             actions[index + period] == advanced(actions[index], advance);
    };
    Range run = {lifetimes[middle - advance].begin, lifetimes[middle - advance].begin};
    while (repeats(run.begin - 1)) --run.begin;
    while (repeats(run.end)) ++run.end;
    // What is in flight as a period starts was started in the period before, so that is the same
    // only once the run has lasted a lifetime.
    run.begin += longest;
    const int periods = 1 + run.size() / period;
    if (periods >= fewest_periods) return SteadyState{run.begin, period, advance, periods};
  }
  return std::nullopt;
}

}  // namespace

StageWriter::StageWriter(RoutineWriter& writer, const Buckets& buckets,
                         std::span<const StageCode> chunks, std::vector<Tensor>& caches)
    : writer_(writer), chunks_(chunks), caches_(caches), traffic_(writer, buckets) {}

std::vector<ActionSpan> StageWriter::write(const std::vector<Action>& actions,
                                           const Weaves& weaves) {
  // All periods but the last are the loop's turns, and are written once.
  const SteadyState steady = find_steady_state(actions).value_or(SteadyState{});
  const std::span<const Action> all = actions;
  const auto before = all.first(steady.begin);
  const auto first_period = all.subspan(steady.begin, steady.period);
  const auto after = all.subspan(steady.begin + (steady.periods - 1) * steady.period);
  for (const auto written : {before, first_period, after}) {
    for (const Action& action : written) {
      for (const Action& pass : action.passes()) {
        if (pass.computes()) traffic_.expect(steps_of(pass), code_of(pass));
      }
    }
  }

  write_each(before, weaves);
  if (steady.periods > 0) {
    const Index begin = writer_.written();
    write_each(first_period, weaves);
    const Range body = {begin, writer_.written()};
    const BufferId buffer_count = std::ssize(writer_.program().buffers);
    repeated_micro_batches_ = (steady.periods - 2) * steady.micro_batches;
    write_each(after.first(steady.period), weaves);
    writer_.repeat(body, buffer_count, steady.periods - 1, steady.micro_batches);
  }
  write_each(after.subspan(steady.period), weaves);
  finish_all(sends_);
  traffic_.finish();
  return std::move(spans_);
}

// The key of a micro-batch's buffers: (stage, micro-batch). A loop's body is written once, so after
// it the micro-batches are renumbered as if the loop had made only that turn.
std::pair<int, int> StageWriter::instance_of(const Action& action) const {
  return {action.stage, action.micro_batch - repeated_micro_batches_};
}

void StageWriter::write_each(std::span<const Action> actions, const Weaves& weaves) {
  for (const Action& action : actions) {
    const Index first = writer_.written();
    action.computes() ? compute(action, weaves) : transfer(action);
    spans_.push_back({action, {first, writer_.written()}});
  }
}

void StageWriter::compute(const Action& action, const Weaves& weaves) {
  std::vector<OpenPass> passes;
  for (const Action& pass : action.passes()) {
    if (pass.kind == Kind::forward) finish_all(activation_receives_[instance_of(pass)]);
    if (pass.kind == Kind::backward) finish_all(gradient_receives_[instance_of(pass)]);
    passes.push_back({pass, traffic_.begin(steps_of(pass), code_of(pass))});
  }
  if (action.is_woven()) {
    for (const Turn& turn : weaves.at({action.forward_stage, action.stage})) {
      write_steps(turn.is_forward ? passes[0] : passes[1], turn.steps);
    }
  } else {
    write_steps(passes[0], {0, std::ssize(steps_of(action))});
  }
  // What was sent before this computation has had all of it to leave.
  finish_all(sends_);
}

void StageWriter::write_steps(OpenPass& pass, Range indices) {
  for (int index = indices.begin; index < indices.end; ++index) {
    const Step& step = steps_of(pass.action)[index];
    traffic_.before_step(pass.buckets, index);
    if (const auto* kernel = std::get_if<Kernel>(&step.work)) {
      launch(pass.action, *kernel, step.counted);
    } else if (step.phase == Step::Phase::start) {
      Transfer bound = std::get<Transfer>(step.work);
      for_each_tensor(bound, [&](Tensor& tensor, Access) { tensor = bind(pass.action, tensor); });
      pass.transfers.push_back(writer_.start(step.group, bound));
    } else {
      writer_.finish(pass.transfers.front());
      pass.transfers.pop_front();
    }
    traffic_.after_step(pass.buckets, index);
  }
}

// The first kernel to reach a gradient overwrites it, which spares clearing it and reading it.
void StageWriter::launch(const Action& action, Kernel kernel, Range counted) {
  if (!has_rows(kernel)) return;
  const StageCode& code = code_of(action);
  if (action.micro_batch > 0 && writes(Role::derived, kernel, code)) return;
  std::vector<Tensor> unwritten;
  bool adds_to_written = false;
  for_each_tensor(kernel, [&](Tensor& tensor, Access) {
    const Buffer& buffer = code.buffers[tensor.buffer];
    tensor = bind(action, tensor);
    if (buffer.role != Role::gradient) return;
    if (traffic_.starts_gradient(buffer.index)) {
      unwritten.push_back(tensor);
    } else {
      adds_to_written = true;
    }
  });
  if (adds_to_written) {
    for (const Tensor& gradient : unwritten) writer_.run(kernel::Zero{gradient});
  } else if (!unwritten.empty()) {
    stop_accumulating(kernel);
  }
  if (!counted.empty()) writer_.keep({action.micro_batch, counted});
  writer_.run(kernel);
}

void StageWriter::transfer(const Action& action) {
  const int peer = action.counterpart().stage % writer_.program().here.size(pipeline_axis);
  auto& receives =
      action.kind == Kind::receive_activations ? activation_receives_ : gradient_receives_;
  for (const Tensor& payload : payload_of(action)) {
    const Tensor tensor = bind(action, payload);
    if (tensor.size() == 0) continue;
    if (action.sends()) {
      sends_.push_back(writer_.start(pipeline_axis, {Transfer::Kind::send, tensor, {}, peer}));
    } else {
      receives[instance_of(action)].push_back(
          writer_.start(pipeline_axis, {Transfer::Kind::receive, {}, tensor, peer}));
    }
  }
}

void StageWriter::finish_all(std::vector<RoutineWriter::Pending>& transfers) {
  for (const RoutineWriter::Pending& pending : std::exchange(transfers, {})) {
    writer_.finish(pending);
  }
}

Tensor StageWriter::bind(const Action& action, Tensor tensor) {
  const Tensor storage = storage_of(action, tensor.buffer);
  tensor.buffer = storage.buffer;
  tensor.address += storage.address;
  return tensor;
}

// Where a buffer of a stage's code starts in the program.
Tensor StageWriter::storage_of(const Action& action, BufferId id) {
  Program& program = writer_.program();
  const StageCode& code = code_of(action);
  const Buffer& buffer = code.buffers[id];
  const auto allocate = [&](Allocation::Kind kind) {
    program.buffers.push_back({kind, buffer.bytes});
    return static_cast<BufferId>(program.buffers.size()) - 1;
  };

  switch (buffer.role) {
    case Role::weight: return traffic_.weight(buffer.index);
    case Role::gradient: return traffic_.gradient(buffer.index);
    case Role::input: {
      Tensor feed = program.ports.inputs[buffer.index].tensor;
      feed.address += action.micro_batch * buffer.bytes;
      return feed;
    }
    case Role::cache:
      if (buffer.index == std::ssize(caches_)) {
        caches_.push_back({.buffer = allocate(Allocation::Kind::caches)});
      }
      return caches_[buffer.index];
    case Role::metric: return program.ports.sums.slice_columns({buffer.index, buffer.index + 1});
    case Role::histogram: return program.ports.bins.slice_row(buffer.index);
    case Role::constant: return program.place_of(code.constants[buffer.index]);
    case Role::derived:
    case Role::temporary: break;
  }
  std::vector<BufferId>& temporaries =
      buffer.role == Role::derived ? derived_[action.stage] : temporaries_[instance_of(action)];
  temporaries.resize(code.buffers.size(), no_buffer);
  if (temporaries[id] == no_buffer) temporaries[id] = allocate(Allocation::Kind::scratch);
  if (const auto probed = code.probed.find(id); probed != code.probed.end()) {
    (program.probed[temporaries[id]] = probed->second).micro_batch = action.micro_batch;
  }
  return {.buffer = temporaries[id]};
}

const StageCode& StageWriter::code_of(const Action& action) const {
  return chunks_[action.stage / writer_.program().here.size(pipeline_axis)];
}

std::span<const Step> StageWriter::steps_of(const Action& action) const {
  const StageCode& code = code_of(action);
  if (action.kind == Kind::forward) return code.forward;
  return action.kind == Kind::backward ? code.backward : code.weight_backward;
}

std::span<const Tensor> StageWriter::payload_of(const Action& action) const {
  const StageCode& code = code_of(action);
  if (action.kind == Kind::send_activations) return code.outputs;
  if (action.kind == Kind::receive_activations) return code.inputs;
  return action.kind == Kind::send_gradients ? code.input_gradients : code.output_gradients;
}

}  // namespace plait
