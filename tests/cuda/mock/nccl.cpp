// NCCL's documented meaning, on MPI. It is as unhelpful as NCCL may be: a call only reaches its
// stream once its progress has been polled, and every transfer blocks all later ones.
// What the manual forbids, and the real library might answer with a hang, is an error here.

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include <fmt/format.h>
#include <mpi.h>
#include <nccl.h>

#include "kernels/reference/elements.h"
#include "kernels/reference/reference.h"
#include "tests/cuda/emulator/machine.h"
#include "tests/cuda/mock/mock_cuda.h"

using namespace plait;
using plait::cuda::emulator::fault;
using plait::cuda::mock::knobs;

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

struct ncclComm {
  MPI_Comm mpi = MPI_COMM_NULL;
  int rank = 0;
  int size = 0;
  int polls_left = 2;  // Until the call in progress is done.
  std::vector<std::pair<cudaStream_t, std::function<void()>>> pending;
  std::vector<std::weak_ptr<void>> graphs;
  std::shared_ptr<bool> aborted = std::make_shared<bool>();  // Its queued work is then dropped.
  ncclResult_t error = ncclSuccess;
  bool finalizing = false;
  std::optional<MPI_Request> quiescence;
};

namespace {

// Plait's own messages share the world. It uses no positive tag that is a multiple of this.
constexpr int tag_step = 5;

struct Rendezvous {
  int root;  // In MPI's world.
  int tag;
};

Tensor vector_at(const void* data, std::size_t count, ncclDataType_t type) {
  const DType own = type == ncclBfloat16  ? DType::bf16
                    : type == ncclFloat64 ? DType::f64
                    : type == ncclInt32   ? DType::i32
                    : type == ncclInt64   ? DType::i64
                                          : DType::f32;
  return Tensor::at(data, own, 1, static_cast<Index>(count));
}

std::string last_error;

ncclResult_t forbid(ncclComm_t comm, const char* what) {
  last_error = what;
  return comm->error = ncclInvalidUsage;
}

std::string variable(const char* name, const char* otherwise) {
  const char* value = std::getenv(name);
  return value == nullptr ? otherwise : value;
}

bool is_capturing() { return !cuda::mock::current_capture().expired(); }

// The latest transfer on this GPU, whose communicator is still open.
struct {
  ncclComm_t comm = nullptr;
  cuda::mock::Point end;
} latest;

// Puts the calls that were made on their streams.
void launch(ncclComm_t comm) {
  const bool implicit_order =
      knobs().nccl_version >= 22600 && variable("NCCL_LAUNCH_ORDER_IMPLICIT", "0") == "1";
  comm->graphs.push_back(cuda::mock::current_capture());
  for (auto& [stream, work] : std::exchange(comm->pending, {})) {
    if (latest.comm != nullptr && latest.comm != comm && !implicit_order &&
        !cuda::mock::follows(stream, latest.end)) {
      forbid(comm, "Transfers of two communicators have no order, and can deadlock.");
      return;
    }
    if (is_capturing() && variable("NCCL_GRAPH_REGISTER", "1") != "0") ++knobs().nccl_registrations;
    knobs().nccl_streams.insert(stream);
    const auto unless_aborted = [aborted = comm->aborted, work = work] {
      if (!*aborted) work();
    };
    cuda::mock::enqueue(stream, unless_aborted, /*chained=*/true);
    latest = {comm, cuda::mock::end_of(stream)};
  }
}

ncclResult_t submit(ncclComm_t comm, cudaStream_t stream, std::function<void()> work) {
  if (comm->finalizing) return forbid(comm, "The communicator has been finalized.");
  if (comm->polls_left > 0 && comm->pending.empty()) return forbid(comm, "A call is in progress.");
  comm->pending.emplace_back(stream, std::move(work));
  comm->polls_left = 2;
  return ncclInProgress;
}

constexpr const char* disagreement =
    "The ranks disagree on a transfer's kind, size, type or root, or on whether it is captured.";

ncclResult_t submit_collective(ncclComm_t comm, cudaStream_t stream, std::string_view function,
                               std::size_t count, ncclDataType_t type, int root,
                               const std::function<void()>& work) {
  if (root < 0 || root >= comm->size) return ncclInvalidArgument;
  const std::uint64_t signature = std::hash<std::string>()(
      fmt::format("{} {} {} {} {}", function, count, static_cast<int>(type), root, is_capturing()));
  return submit(comm, stream, [=] {
    std::vector<std::uint64_t> all(comm->size);
    MPI_Allgather(&signature, 1, MPI_UINT64_T, all.data(), 1, MPI_UINT64_T, comm->mpi);
    if (std::ranges::count(all, signature) == comm->size) return work();
    forbid(comm, disagreement);
  });
}

// What a send and its receive must share, apart from their size.
int tag_of(ncclDataType_t type) { return 2 * static_cast<int>(type) + (is_capturing() ? 1 : 0); }

bool has_duplicate_gpu(ncclComm_t comm) {
  const std::uint64_t own = std::hash<std::string>()(
      fmt::format("{} {}", variable("NCCL_HOSTID", ""), knobs().first_gpu + knobs().current_gpu));
  std::vector<std::uint64_t> all(comm->size);
  MPI_Allgather(&own, 1, MPI_UINT64_T, all.data(), 1, MPI_UINT64_T, comm->mpi);
  return std::set(all.begin(), all.end()).size() < all.size();
}

void require_no_graphs(ncclComm_t comm) {
  for (const auto& graph : comm->graphs) {
    if (!graph.expired()) fault("closing a communicator would wait for ever for a graph");
  }
}

void discard(ncclComm_t comm) {
  require_no_graphs(comm);
  if (latest.comm == comm) latest = {};
  *comm->aborted = true;
  delete comm;
}

// out[i] = the sum over the ranks of their in[first + i]. A rank with no `out` only contributes.
std::function<void()> sum(ncclComm_t comm, const Tensor& in, Index first, const Tensor& out) {
  return [=, mpi = comm->mpi, size = comm->size] {
    std::vector<std::byte> all(size * in.bytes());
    MPI_Allgather(in.data(), in.bytes(), MPI_BYTE, all.data(), in.bytes(), MPI_BYTE, mpi);
    const Tensor by_rank = Tensor::at(all.data(), in.type, size, in.columns);
    if (in.type == DType::i64) {  // A double does not hold them.
      for (Index r = 0; out && r < size; ++r) {
        run_reference(
            kernel::Copy{by_rank.slice({{r, r + 1}, {first, first + out.columns}}), out, r > 0});
      }
      return;
    }
    reference::fill(out, [&](Index, Index i) {
      return reference::sum_over(size,
                                 [&](Index r) { return reference::get(by_rank, r, first + i); });
    });
  };
}

// Buffers are either apart, or in the one relation that NCCL takes as "in place".
bool apart_or_at(const Tensor& whole, const Tensor& part, Index first) {
  return part.address + part.bytes() <= whole.address ||
         whole.address + whole.bytes() <= part.address ||
         part.address == whole.address + first * size_of(whole.type);
}

}  // namespace

const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclRemoteError ? "remote process exited or there was a network error"
                                   : "invalid usage";
}
const char* ncclGetLastError(ncclComm_t /*comm*/) { return last_error.c_str(); }
ncclResult_t ncclGetVersion(int* version) {
  *version = knobs().nccl_version;
  return ncclSuccess;
}
ncclResult_t ncclGroupStart() { return ncclSuccess; }
ncclResult_t ncclGroupEnd() { return ncclInProgress; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  static int meetings = 0;
  Rendezvous at = {0, tag_step * ++meetings};
  MPI_Comm_rank(MPI_COMM_WORLD, &at.root);
  std::memcpy(id->internal, &at, sizeof at);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  if (config->blocking != 0) fault("a blocking communicator cannot be given a deadline");
  Rendezvous at = {};
  std::memcpy(&at, id.internal, sizeof at);
  std::vector<int> members(size, at.root);
  if (rank == 0) {
    for (int joined = 1; joined < size; ++joined) {
      MPI_Status from;
      int theirs = 0;
      MPI_Recv(&theirs, 1, MPI_INT, MPI_ANY_SOURCE, at.tag, MPI_COMM_WORLD, &from);
      members[theirs] = from.MPI_SOURCE;
    }
    for (int other = 1; other < size; ++other) {
      MPI_Send(members.data(), size, MPI_INT, members[other], 1000 * tag_step + at.tag,
               MPI_COMM_WORLD);
    }
  } else {
    MPI_Send(&rank, 1, MPI_INT, at.root, at.tag, MPI_COMM_WORLD);
    MPI_Recv(members.data(), size, MPI_INT, at.root, 1000 * tag_step + at.tag, MPI_COMM_WORLD,
             MPI_STATUS_IGNORE);
  }
  MPI_Group everyone, group;
  MPI_Comm_group(MPI_COMM_WORLD, &everyone);
  MPI_Group_incl(everyone, size, members.data(), &group);
  *comm = new ncclComm{.rank = rank, .size = size};
  MPI_Comm_create_group(MPI_COMM_WORLD, group, 2000 * tag_step, &(*comm)->mpi);
  if (has_duplicate_gpu(*comm)) forbid(*comm, "Duplicate GPU detected.");
  return ncclInProgress;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  if (comm->polls_left > 0 && --comm->polls_left == 0) launch(comm);
  int quiet = 1;
  if (comm->quiescence) MPI_Test(&*comm->quiescence, &quiet, MPI_STATUS_IGNORE);
  *state = knobs().nccl_broken                  ? ncclRemoteError
           : comm->error != ncclSuccess         ? comm->error
           : comm->polls_left > 0 || quiet == 0 ? ncclInProgress
                                                : ncclSuccess;
  return ncclSuccess;
}

// It is done once every rank has flushed its transfers.
ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  if (knobs().nccl_broken) return ncclRemoteError;
  if (comm->error != ncclSuccess) return comm->error;
  if (comm->finalizing || comm->polls_left > 0) return forbid(comm, "A call is in progress.");
  require_no_graphs(comm);
  cuda::mock::drain();
  comm->finalizing = true;
  MPI_Ibarrier(comm->mpi, &comm->quiescence.emplace());
  return ncclInProgress;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  if (comm->quiescence != MPI_REQUEST_NULL) fault("ncclCommDestroy would block, with no deadline");
  ++knobs().nccl_finalized;
  discard(comm);
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  knobs().nccl_stuck = false;
  ++knobs().nccl_aborts;
  discard(comm);
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclRedOp_t operation, ncclComm_t comm, cudaStream_t stream) {
  const Tensor in = vector_at(from, count, type), out = vector_at(to, count, type);
  if (operation != ncclSum || !apart_or_at(in, out, 0)) return ncclInvalidArgument;
  return submit_collective(comm, stream, __func__, count, type, 0, sum(comm, in, 0, out));
}

ncclResult_t ncclReduce(const void* from, void* to, size_t count, ncclDataType_t type,
                        ncclRedOp_t operation, int root, ncclComm_t comm, cudaStream_t stream) {
  const Tensor in = vector_at(from, count, type), out = vector_at(to, count, type);
  if (operation != ncclSum || !apart_or_at(in, out, 0)) return ncclInvalidArgument;
  return submit_collective(comm, stream, __func__, count, type, root,
                           sum(comm, in, 0, comm->rank == root ? out : Tensor{}));
}

ncclResult_t ncclReduceScatter(const void* from, void* to, size_t count, ncclDataType_t type,
                               ncclRedOp_t operation, ncclComm_t comm, cudaStream_t stream) {
  const Tensor in = vector_at(from, comm->size * count, type), out = vector_at(to, count, type);
  const Index first = comm->rank * out.columns;
  if (operation != ncclSum || !apart_or_at(in, out, first)) return ncclInvalidArgument;
  return submit_collective(comm, stream, __func__, count, type, 0, sum(comm, in, first, out));
}

ncclResult_t ncclAllGather(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
  const Tensor in = vector_at(from, count, type), out = vector_at(to, comm->size * count, type);
  if (!apart_or_at(out, in, comm->rank * in.columns)) return ncclInvalidArgument;
  return submit_collective(comm, stream, __func__, count, type, 0, [=, mpi = comm->mpi] {
    const std::vector own(in.data<std::byte>(), in.data<std::byte>() + in.bytes());
    MPI_Allgather(own.data(), in.bytes(), MPI_BYTE, to, in.bytes(), MPI_BYTE, mpi);
  });
}

ncclResult_t ncclBroadcast(const void* from, void* to, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream) {
  const Index bytes = vector_at(to, count, type).bytes();
  return submit_collective(comm, stream, __func__, count, type, root,
                           [=, mpi = comm->mpi, rank = comm->rank] {
                             if (rank == root) std::memmove(to, from, bytes);
                             MPI_Bcast(to, bytes, MPI_BYTE, root, mpi);
                           });
}

ncclResult_t ncclSend(const void* from, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  const Index bytes = vector_at(from, count, type).bytes();
  if (peer < 0 || peer >= comm->size) return ncclInvalidArgument;
  return submit(comm, stream, [=, tag = tag_of(type)] {
    MPI_Ssend(from, bytes, MPI_BYTE, peer, tag, comm->mpi);
  });
}

ncclResult_t ncclRecv(void* to, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  const Index bytes = vector_at(to, count, type).bytes();
  if (peer < 0 || peer >= comm->size) return ncclInvalidArgument;
  return submit(comm, stream, [=, tag = tag_of(type)] {
    MPI_Status sent;
    int received = 0;
    MPI_Recv(to, bytes, MPI_BYTE, peer, MPI_ANY_TAG, comm->mpi, &sent);
    MPI_Get_count(&sent, MPI_BYTE, &received);
    if (sent.MPI_TAG != tag || received != bytes) forbid(comm, disagreement);
  });
}

// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
