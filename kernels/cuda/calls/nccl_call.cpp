#include "kernels/cuda/calls/nccl_call.h"

namespace plait::cuda {
namespace {

// In an order that would end even if each call blocked.
std::vector<NcclCall> all_to_all_calls(const Transfer& transfer, int rank, int size) {
  std::vector<NcclCall> calls;
  for (int peer = 0; peer < size; ++peer) {
    if (peer == rank) continue;
    const Tensor in = transfer.input.slice_row(peer);
    const Tensor out = transfer.output.slice_row(peer);
    const NcclCall send = {NcclCall::Function::send, in.data(), nullptr, in.size(), in.type, peer};
    const NcclCall receive = {
        NcclCall::Function::receive, nullptr, out.data(), out.size(), out.type, peer};
    calls.insert(calls.end(), {rank < peer ? send : receive, rank < peer ? receive : send});
  }
  return calls;
}

}  // namespace

std::vector<NcclCall> nccl_calls(const Transfer& transfer, int rank, int size) {
  using Function = NcclCall::Function;
  using enum Transfer::Kind;
  const Tensor &in = transfer.input, &out = transfer.output;
  const Tensor& whole = transfer.kind == all_gather || transfer.kind == receive ? out : in;
  const auto one_call = [&](Function function, Index count) {
    return std::vector<NcclCall>{
        {function, in.data(), out.data(), count, whole.type, transfer.peer}};
  };
  if (whole.size() == 0) return {};
  if (transfer.kind == all_reduce) return one_call(Function::all_reduce, whole.size());
  if (transfer.kind == all_to_all) return all_to_all_calls(transfer, rank, size);
  if (transfer.kind == send) return one_call(Function::send, whole.size());
  if (transfer.kind == receive) return one_call(Function::receive, whole.size());

  const bool gather = transfer.kind == all_gather;
  bool equal_parts = true;
  for (int holder = 0; holder < size; ++holder) {
    equal_parts = equal_parts && transfer.part(whole, size, holder).rows * size == whole.rows;
  }
  if (equal_parts) {
    return one_call(gather ? Function::all_gather : Function::reduce_scatter, whole.size() / size);
  }
  std::vector<NcclCall> calls;
  for (int root = 0; root < size; ++root) {
    const Tensor slice = transfer.part(whole, size, root);
    if (slice.rows == 0) continue;
    // Only the root's own part is used. The others pass the slice, which is a valid address.
    const Tensor& part = root != rank ? slice : gather ? in : out;
    calls.push_back({gather ? Function::broadcast : Function::reduce,
                     gather ? part.data() : slice.data(), gather ? slice.data() : part.data(),
                     slice.size(), whole.type, root});
  }
  return calls;
}

}  // namespace plait::cuda
