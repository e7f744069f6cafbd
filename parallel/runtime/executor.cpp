#include "parallel/runtime/executor.h"

#include <cstring>

#include "core/clock.h"
#include "core/error.h"
#include "parallel/ranks/connect.h"
#include "parallel/ranks/tree.h"
#include "parallel/runtime/host_link.h"

namespace plait {
namespace {

// A capture holds every turn of a loop, in the driver's memory.
constexpr Index most_captured_instructions = 1 << 17;
// An accelerator tunes its kernels and captures a routine for each count, so it gets few of them.
constexpr Index distinct_counts = 8;

}  // namespace

Executor::Executor(Program program, Device& device, ProcessGroup& world)
    : program_(std::move(program)),
      device_(device),
      memory_(device.allocate(program_.memory_bytes)) {
  if (program_.ports.is_exact() && device.capabilities().exact_kind.empty()) {
    refuse("the device {} has no exact mode. Set train.exact to false.",
           device.capabilities().name);
  }
  for (const Group& group : program_.groups) {
    groups_.push_back(world.split(group.color, group.name));
    communicators_.push_back(group.size > 1 ? connect(device, *groups_.back()) : nullptr);
    if (group.size > 1) can_capture_ = can_capture_ && can_capture(*communicators_.back());
  }
  if (const Index bytes = memory_of(program_, Allocation::Kind::offloaded); bytes > 0) {
    offloaded_ = device.allocate_host(bytes);
    communicators_[host_group] = connect_to_host(device);
  }
  load(*this);
}

Executor::Executor(Program program, const Executor& lender)
    : program_(std::move(program)),
      device_(lender.device_),
      memory_(device_.allocate(program_.memory_bytes)),
      groups_(lender.groups_),
      communicators_(lender.communicators_),
      can_capture_(lender.can_capture_) {
  load(lender);
}

// Turns offsets into addresses, and lets the device and the communicators prepare.
void Executor::load(const Executor& lender) {
  const auto locate = [&](Tensor& tensor, Access = Access::read) {
    if (!tensor) return;
    const Executor& owner = tensor.buffer < program_.borrowed_buffers ? lender : *this;
    const auto& memory = program_.is_offloaded(tensor) ? owner.offloaded_ : owner.memory_;
    tensor.address += reinterpret_cast<std::uintptr_t>(memory.get()) +
                      owner.program_.buffers[tensor.buffer].offset;
  };
  Ports& ports = program_.ports;
  for (Ports::Feed& feed : ports.inputs) locate(feed.tensor);
  for (Tensor* port : {&ports.rates, &ports.totals, &ports.sums, &ports.bins, &ports.logits,
                       &ports.gradient_step}) {
    locate(*port);
  }
  for (Shard& shard : program_.shards) {
    for (Tensor* tensor : {&shard.weight, &shard.rounded_weight, &shard.gradient}) locate(*tensor);
    for (Slot& slot : shard.slots) locate(slot.tensor);
  }
  for (std::vector<Instruction>& routine : program_.routines) {
    tickets_.resize(std::max(tickets_.size(), routine.size()));
    for (Instruction& instruction : routine) {
      for_each_tensor(instruction, locate);
      if (const auto* kernel = std::get_if<Kernel>(&instruction)) device_.prepare(*kernel);
      if (const auto* start = std::get_if<StartTransfer>(&instruction)) {
        communicators_[start->group]->prepare(start->transfer);
        if (start->transfer.is_routed() && !device_.capabilities().host_memory) {
          runs_on_host_[&instruction] = device_.allocate_host(2 * start->transfer.runs.own.bytes());
          can_capture_ = false;
        }
      }
      group(world_group).make_progress();
    }
  }
  for (const Allocation& buffer : std::span(program_.buffers).subspan(program_.borrowed_buffers)) {
    if (buffer.kind == Allocation::Kind::scratch) continue;
    if (buffer.kind == Allocation::Kind::offloaded) {
      std::memset(static_cast<std::byte*>(offloaded_.get()) + buffer.offset, 0, buffer.bytes);
    } else {
      Tensor words = Tensor::at(memory_.get(), DType::i32, 1, divide_up(buffer.bytes, 4));
      words.address += buffer.offset;
      device_.prepare(kernel::Zero{words});
      device_.launch(kernel::Zero{words});
    }
    group(world_group).make_progress();
  }
  for (auto& [constant, tensor] : program_.constants) {
    locate(tensor);
    write_floats(tensor, constant.values);
  }
  wait();
}

void Executor::set_counted_tokens(std::vector<Index> counts, Index tokens) {
  counted_ = std::move(counts);
  // The first kernel that reaches a gradient must run, since it overwrites the last step's.
  for (Index& count : counted_) count = std::max<Index>(count, 1);
  if (device_.capabilities().host_memory) return;
  // Ranks capture their transfers together, so all take the same count.
  const Index most = all_reduce(group(world_group), std::ranges::max(counted_),
                                [](Index a, Index b) { return std::max(a, b); });
  std::ranges::fill(counted_, round_up(most, divide_up(tokens, distinct_counts)));
}

void Executor::run(Routine routine) {
  if (observer_) return enqueue(routine);
  const Loop& loop = program_.loop(routine);
  const bool varies = !counted_.empty() && !device_.capabilities().host_memory &&
                      (routine == Routine::gradients || routine == Routine::evaluate);
  Replay& replay = replays_[{routine, varies ? counted_.front() : 0}];
  // The first run is left to libraries that finish their set-up only when they are called.
  if (replay.runs++ == 1 && can_capture_ &&
      loop.turns * loop.body.size() <= most_captured_instructions) {
    replay.run = device_.capture([&] { enqueue(routine); });
  }
  replay.run ? replay.run() : enqueue(routine);
}

void Executor::enqueue(Routine routine) {
  const std::vector<Instruction>& all = program_[routine];
  const Loop& loop = program_.loop(routine);
  for (Index index = 0; index < loop.body.begin; ++index) enqueue(all[index], index, all);
  for (int turn = 0; turn < loop.turns; ++turn) {
    for (Index index = loop.body.begin; index < loop.body.end; ++index) {
      enqueue(program_.in_turn(all[index], loop, turn), index, all);
    }
    for (const auto [from, to] : loop.transfers) tickets_[to] = tickets_[from];
  }
  for (Index index = loop.body.end; index < std::ssize(all); ++index) {
    enqueue(all[index], index, all);
  }
}

template <class Work>
void Executor::observed(const Instruction& instruction, const Work& work) {
  if (!observer_) return work();
  const double began = seconds_now();
  work();
  wait();
  observer_(instruction, began, seconds_now());
}

void Executor::enqueue(const Instruction& instruction, Index index,
                       const std::vector<Instruction>& routine) {
  if (const auto* keep = std::get_if<KeepCounted>(&instruction)) {
    keep_ = *keep;
  } else if (const auto* kernel = std::get_if<Kernel>(&instruction)) {
    keep_ ? launch_counted(*kernel, *std::exchange(keep_, std::nullopt))
          : observed(instruction, [&] { device_.launch(*kernel); });
    group(world_group).make_progress();
  } else if (const auto* start = std::get_if<StartTransfer>(&instruction)) {
    observed(instruction, [&] {
      tickets_[index] =
          communicators_[start->group]->start(with_runs_on_host(start->transfer, routine[index]));
    });
  } else {
    const int started = std::get<FinishTransfer>(instruction).start;
    Communicator& communicator = *communicators_[std::get<StartTransfer>(routine[started]).group];
    observed(routine[started], [&] { communicator.finish(tickets_[started]); });
  }
}

// The host waits here, since it must know the sizes of the messages that it starts.
Transfer Executor::with_runs_on_host(Transfer transfer, const Instruction& start) {
  const auto copy = runs_on_host_.find(&start);
  if (copy == runs_on_host_.end()) return transfer;
  auto* place = static_cast<std::byte*>(copy->second.get());
  for (Tensor* table : {&transfer.runs.own, &transfer.runs.of_peers}) {
    device_.download(table->data(), place, table->bytes(), Stream::compute);
    table->address = reinterpret_cast<std::uintptr_t>(std::exchange(place, place + table->bytes()));
  }
  wait();
  return transfer;
}

void Executor::launch_counted(Kernel kernel, const KeepCounted& keep) {
  const Range kept = intersect(keep.numbers, {0, counted_.at(keep.micro_batch)});
  if (kept.empty()) return;
  keep_tokens(kernel, kept.size());
  device_.prepare(kernel);
  observed(kernel, [&] { device_.launch(kernel); });
}

void Executor::wait() {
  if (device_.idle(Stream::compute)) return;
  group(world_group).wait_until([this] { return device_.idle(Stream::compute); }, "device work");
}

void Executor::write(const Tensor& to, const void* from) {
  if (!program_.is_offloaded(to)) device_.upload(from, to.data(), to.bytes(), Stream::compute);
  wait();
  if (program_.is_offloaded(to)) std::memcpy(to.data(), from, to.bytes());
}

void Executor::read(const Tensor& from, void* to) {
  start_reading(from, to);
  wait();
}

void Executor::start_reading(const Tensor& from, void* to) {
  if (!program_.is_offloaded(from)) {
    return device_.download(from.data(), to, from.bytes(), Stream::compute);
  }
  wait();
  std::memcpy(to, from.data(), from.bytes());
}

void Executor::write_floats(const Tensor& to, std::span<const float> values) {
  if (to.type == DType::f32) return write(to, values.data());
  std::vector<std::byte> bytes(to.bytes());
  encode_floats(values, to.type, bytes);
  write(to, bytes.data());
}

void Executor::read_floats(const Tensor& from, std::span<float> values) {
  if (from.type == DType::f32) return read(from, values.data());
  std::vector<std::byte> bytes(from.bytes());
  read(from, bytes.data());
  decode_floats(bytes, from.type, values);
}

}  // namespace plait
