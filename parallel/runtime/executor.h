#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/device.h"
#include "parallel/program/program.h"

namespace plait {

// Runs one rank's program on a device. All its memory is allocated here, once.
class Executor {
 public:
  // Called after each instruction, with its time on the steady clock. Both the start and the
  // finish of a transfer are reported as its StartTransfer.
  using Observer = std::function<void(const Instruction&, double start_s, double end_s)>;

  // Collective over `world`, whose ranks are the layout's. Both references must outlive this.
  // Everything that lasts, from weights to caches, starts as zeros.
  Executor(Program program, Device& device, ProcessGroup& world);
  // For a program that borrows its weights. Make it before the `lender` first runs.
  Executor(Program program, const Executor& lender);

  // Its tensors have their addresses.
  const Program& program() const { return program_; }
  Device& device() const { return device_; }
  // By Axis, or `world_group`.
  ProcessGroup& group(int index) const { return *groups_[index]; }

  // Collective. How many of each micro-batch's `tokens` count, for the runs that follow. A program
  // that has input::counted_tokens needs this.
  void set_counted_tokens(std::vector<Index> counts, Index tokens);

  // Collective. On an asynchronous device this only puts the work on its streams.
  void run(Routine routine);
  // Until the compute stream has done all its work.
  void wait();

  // Copies to and from a contiguous tensor of the program, and waits for the copy.
  void write(const Tensor& to, const void* from);
  void read(const Tensor& from, void* to);
  // As `read`, but the copy is complete only after the next `wait`.
  void start_reading(const Tensor& from, void* to);
  // These also convert between fp32 and the tensor's type.
  void write_floats(const Tensor& to, std::span<const float> values);
  void read_floats(const Tensor& from, std::span<float> values);

  // While one is set, nothing overlaps on the device, and nothing is replayed from a capture.
  void observe(Observer observer) { observer_ = std::move(observer); }

 private:
  struct Replay {
    int runs = 0;
    std::function<void()> run;
  };

  void load(const Executor& lender);
  void enqueue(Routine routine);
  // `instruction` is the one at `index` of `routine`, or that in some turn of a loop.
  void enqueue(const Instruction& instruction, Index index,
               const std::vector<Instruction>& routine);
  Transfer with_runs_on_host(Transfer transfer, const Instruction& start);
  void launch_counted(Kernel kernel, const KeepCounted& keep);
  template <class Work>
  void observed(const Instruction& instruction, const Work& work);

  Program program_;
  Device& device_;
  std::shared_ptr<void> memory_;
  std::shared_ptr<void> offloaded_;
  std::vector<std::shared_ptr<ProcessGroup>> groups_;         // By group.
  std::vector<std::shared_ptr<Communicator>> communicators_;  // By group, where it is used.
  std::vector<Ticket> tickets_;                               // By instruction.
  std::vector<Index> counted_;                                // By micro-batch.
  std::optional<KeepCounted> keep_;                           // For the next instruction.
  // By routine, and by the counted tokens that each micro-batch is taken to have.
  std::map<std::pair<Routine, Index>, Replay> replays_;
  // By the instruction that starts a dispatch or a combine, unless the device's memory is the
  // host's.
  std::map<const Instruction*, std::shared_ptr<void>> runs_on_host_;
  bool can_capture_ = true;
  Observer observer_;
};

// A tensor of a program with a twin in host memory, for what crosses in every step.
template <class T>
class Mirror {
 public:
  Mirror(Device& device, const Tensor& tensor)
      : device_(device), tensor_(tensor), host_(device.allocate_host(tensor.bytes())) {}

  std::span<T> host() const { return {static_cast<T*>(host_.get()), std::size_t(tensor_.size())}; }

  // The host's side may be touched again after the next Executor::wait.
  void upload(Index count) const {
    device_.upload(host_.get(), tensor_.data(), count * sizeof(T), Stream::compute);
  }
  void upload() const { upload(tensor_.size()); }
  void download() const {
    device_.download(tensor_.data(), host_.get(), tensor_.bytes(), Stream::compute);
  }

 private:
  Device& device_;
  Tensor tensor_;
  std::shared_ptr<void> host_;
};

// None if the program lacks the port.
template <class T = std::int32_t>
std::optional<Mirror<T>> optional_mirror(Executor& executor, const Tensor& port) {
  if (!port) return std::nullopt;
  return Mirror<T>(executor.device(), port);
}

}  // namespace plait
