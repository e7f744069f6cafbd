// The module libplait-nccl.so.

#include <cstring>
#include <exception>
#include <utility>

#include <nccl.h>

#include "core/reporter.h"
#include "kernels/cuda/calls/nccl_settings.h"
#include "kernels/cuda/runtime/modules.h"

namespace plait::cuda {
namespace {

// A communicator that does not block may answer any call with "in progress".
void check_nccl(ncclResult_t status, std::string_view doing) {
  if (status == ncclSuccess || status == ncclInProgress) return;
  fail(
      "NCCL failed in {}: {}. {} NCCL_DEBUG=INFO says more, and PLAIT_CUDA_DISABLE=nccl does "
      "without it.",
      doing, ncclGetErrorString(status), ncclGetLastError(nullptr));
}

int nccl_version() {
  int version = 0;
  check_nccl(ncclGetVersion(&version), "telling its version");
  return version;
}

ncclDataType_t nccl_type(DType type) {
  switch (type) {
    case DType::bf16: return ncclBfloat16;
    case DType::f16: return ncclFloat16;
    case DType::f64: return ncclFloat64;
    case DType::i32: return ncclInt32;
    case DType::i64: return ncclInt64;
    default: return ncclFloat32;
  }
}

// All ranks start their transfers, over all their communicators, in an order that would finish even
// if each one blocked. The GPU must launch them in that order. Where NCCL sees to it, each
// communicator has a stream of its own, and they overlap. Otherwise all share one.
class NcclCommunicator final : public Communicator, public Link {
 public:
  NcclCommunicator(std::shared_ptr<Gpu> gpu, ProcessGroup& group)
      : gpu_(std::move(gpu)), group_(group) {
    if (nccl_orders_launches(nccl_version())) own_stream_ = make_stream(/*high_priority=*/true);
    gpu_->links.push_back(this);
  }

  ~NcclCommunicator() override {
    gpu_->abort_links_if_failing();
    release_graphs();
    if (comm_ != nullptr && std::uncaught_exceptions() == 0) finalize();
    abort();
    std::erase(gpu_->links, this);
  }

  // Not in the constructor, so that the destructor aborts a half-made connection.
  void connect() {
    ncclUniqueId id = {};
    if (rank() == 0) check_nccl(ncclGetUniqueId(&id), "starting");
    const std::string first = group_.exchange({id.internal, sizeof id.internal}).front();
    std::memcpy(id.internal, first.data(), sizeof id.internal);
    // Only calls that do not block can be given a deadline, and be aborted safely.
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    check_nccl(ncclCommInitRankConfig(&comm_, size(), id, rank(), &config), "connecting");
    settle("connecting the GPUs");
  }

  int rank() const override { return group_.rank(); }
  int size() const override { return group_.size(); }

  Ticket start(const Transfer& transfer) override {
    const std::string_view name = name_of(transfer.kind);
    if (comm_ == nullptr) fail("The {} cannot start: an earlier failure closed its link.", name);
    if (gpu_->capturing && (graphs_.empty() || graphs_.back().lock() != gpu_->capturing)) {
      graphs_.push_back(gpu_->capturing);
    }
    check(cudaEventRecord(inputs_ready_.get(), gpu_->compute()), "starting a transfer");
    check(cudaStreamWaitEvent(stream(), inputs_ready_.get(), 0), "starting a transfer");

    check_nccl(ncclGroupStart(), name);
    try {
      issue(transfer);
    } catch (const RunError&) {
      static_cast<void>(ncclGroupEnd());  // Or the thread's later calls would join this group.
      throw;
    }
    check_nccl(ncclGroupEnd(), name);
    // Until then the transfer is not on the stream, and the event would pass it.
    settle(name);

    const Ticket ticket = take_ticket();
    check(cudaEventRecord(event_of(ticket), stream()), "starting a transfer");
    return ticket;
  }

  void finish(Ticket ticket) override {
    check(cudaStreamWaitEvent(gpu_->compute(), event_of(ticket), 0), "finishing a transfer");
    free_tickets_.push_back(ticket);
  }

 private:
  void issue(const Transfer& transfer) const {
    using enum Transfer::Kind;
    const Tensor &in = transfer.input, &out = transfer.output;
    const Tensor& whole = transfer.kind == all_gather || transfer.kind == receive ? out : in;
    if (whole.size() == 0) return;
    switch (transfer.kind) {
      case all_reduce:
        return check_nccl(ncclAllReduce(in.data(), out.data(), in.size(), nccl_type(in.type),
                                        ncclSum, comm_, stream()),
                          name_of(all_reduce));
      case all_gather:
      case reduce_scatter: return issue_by_parts(transfer, whole);
      case send: return send_to(transfer.peer, in, name_of(send));
      case receive: return receive_from(transfer.peer, out, name_of(receive));
      case all_to_all:
        for (int peer = 0; peer < size(); ++peer) {
          if (peer != rank())
            send_and_receive(peer, in.slice_row(peer), out.slice_row(peer), name_of(all_to_all));
        }
        return;
      case dispatch:
      case combine:
        for (int peer = 0; peer < size(); ++peer) {
          transfer.for_each_run(rank(), peer, [&](const Tensor& sent, const Tensor& received) {
            send_and_receive(peer, sent, received, name_of(transfer.kind));
          });
        }
    }
  }

  // In an order that would end even if each call blocked.
  void send_and_receive(int peer, const Tensor& sent, const Tensor& received,
                        std::string_view doing) const {
    if (rank() < peer && sent.rows > 0) send_to(peer, sent, doing);
    if (rank() != peer && received.rows > 0) receive_from(peer, received, doing);
    if (rank() > peer && sent.rows > 0) send_to(peer, sent, doing);
    if (rank() != peer || sent.rows == 0) return;
    check(cudaMemcpyAsync(received.data(), sent.data(), sent.bytes(), cudaMemcpyDeviceToDevice,
                          stream()),
          "keeping a rank's own tokens");
  }

  void send_to(int peer, const Tensor& x, std::string_view doing) const {
    check_nccl(ncclSend(x.data(), x.size(), nccl_type(x.type), peer, comm_, stream()), doing);
  }
  void receive_from(int peer, const Tensor& x, std::string_view doing) const {
    check_nccl(ncclRecv(x.data(), x.size(), nccl_type(x.type), peer, comm_, stream()), doing);
  }

  // NCCL gathers and scatters only equal parts, so unequal ones become a broadcast from, or a
  // reduction to, each rank that has any rows.
  void issue_by_parts(const Transfer& transfer, const Tensor& whole) const {
    const bool gathers = transfer.kind == Transfer::Kind::all_gather;
    const ncclDataType_t type = nccl_type(whole.type);
    void *const in = transfer.input.data(), *const out = transfer.output.data();
    bool are_equal = true;
    for (int holder = 0; holder < size(); ++holder) {
      are_equal = are_equal && transfer.part(whole, size(), holder).rows * size() == whole.rows;
    }
    if (are_equal) {
      const Index count = whole.size() / size();
      return check_nccl(gathers ? ncclAllGather(in, out, count, type, comm_, stream())
                                : ncclReduceScatter(in, out, count, type, ncclSum, comm_, stream()),
                        name_of(transfer.kind));
    }
    for (int root = 0; root < size(); ++root) {
      const Tensor slice = transfer.part(whole, size(), root);
      if (slice.rows == 0) continue;
      // Only the root's own part is used. The others pass the slice, which is a valid address.
      void* const part = root != rank() ? slice.data() : gathers ? in : out;
      check_nccl(
          gathers
              ? ncclBroadcast(part, slice.data(), slice.size(), type, root, comm_, stream())
              : ncclReduce(slice.data(), part, slice.size(), type, ncclSum, root, comm_, stream()),
          name_of(transfer.kind));
    }
  }

  ncclResult_t state(std::string_view doing) const {
    ncclResult_t state = ncclSuccess;
    check_nccl(ncclCommGetAsyncError(comm_, &state), doing);
    check_nccl(state, doing);
    return state;
  }

  void settle(std::string_view doing) {
    group_.wait_until([&] { return state(doing) == ncclSuccess; }, doing);
  }

  // Unlike an abort, this lets sends that are still in flight arrive. If it fails, the link is left
  // to be aborted: a rank that misses something reports that itself.
  void finalize() noexcept {
    try {
      check_nccl(ncclCommFinalize(comm_), "closing");
      settle("closing the GPUs' connections");
      Release<ncclCommDestroy>()(std::exchange(comm_, nullptr));
    } catch (const RunError& error) {
      stderr_reporter().warn("{}", error.what());
    }
  }

  cudaStream_t stream() const override {
    return own_stream_ ? own_stream_.get() : gpu_->shared_link_stream();
  }

  void check_health() override {
    if (comm_ != nullptr) state("a transfer");
  }

  void release_graphs() noexcept override {
    for (const auto& recorded : graphs_) {
      if (const auto graph = recorded.lock()) graph->executable.reset();
    }
  }

  void abort() noexcept override {
    if (comm_ != nullptr) Release<ncclCommAbort>()(std::exchange(comm_, nullptr));
  }

  Ticket take_ticket() {
    if (free_tickets_.empty()) {
      done_.push_back(make_event());
      return static_cast<Ticket>(done_.size() - 1);
    }
    const Ticket ticket = free_tickets_.back();
    free_tickets_.pop_back();
    return ticket;
  }

  cudaEvent_t event_of(Ticket ticket) const { return done_[static_cast<int>(ticket)].get(); }

  std::shared_ptr<Gpu> gpu_;
  ProcessGroup& group_;
  ncclComm_t comm_ = nullptr;
  OwnedStream own_stream_;
  OwnedEvent inputs_ready_ = make_event();
  std::vector<OwnedEvent> done_;  // By ticket.
  std::vector<Ticket> free_tickets_;
  std::vector<std::weak_ptr<Graph>> graphs_;
};

std::unique_ptr<Communicator> connect_nccl(std::shared_ptr<Gpu> gpu, ProcessGroup& group) {
  auto communicator = std::make_unique<NcclCommunicator>(std::move(gpu), group);
  communicator->connect();
  return communicator;
}

}  // namespace
}  // namespace plait::cuda

const plait::cuda::NcclModule plait_nccl = {plait::cuda::nccl_version, plait::cuda::connect_nccl};
