// The module libplait-cudnn.so. The frontend takes long to compile, so all else is kept out of
// here.

#include <functional>
#include <set>

#include <cudnn_frontend.h>

#include "kernels/cuda/runtime/modules.h"

namespace plait::cuda {
namespace {

namespace fe = cudnn_frontend;
using Operand = std::shared_ptr<fe::graph::Tensor_attributes>;

int cudnn_version() { return static_cast<int>(cudnnGetVersion()); }

void check(cudnnStatus_t status) {
  if (status != CUDNN_STATUS_SUCCESS) fail("it does not start ({})", cudnnGetErrorString(status));
}

// The frontend's errors come as results, and sometimes as exceptions. This makes them all the
// latter.
void check(fe::error_t status) {
  if (status.is_bad()) fail("{}", status.get_message());
}

class RankedGraph : public fe::graph::Graph {
 public:
  // The workspace of the engine that the heuristics rank first, which the frontend itself reports
  // only after compiling.
  Index expected_workspace() {
    // Despite its name, this returns the engines that are not barred.
    fe::EngineConfigList engines = plans.get_barred_engine_configs();
    Index bytes = 0;
    check(fe::detail::get_workspace_size(engines.at(0), bytes));
    return bytes + get_fe_workspace_size_subtree();
  }
};

// Spells an AttentionGraph out for the frontend.
class GraphWriter {
 public:
  GraphWriter(const AttentionGraph& wanted, fe::graph::Graph& graph)
      : wanted_(wanted), graph_(graph) {
    graph.set_io_data_type(fe::DataType_t::BFLOAT16)
        .set_intermediate_data_type(fe::DataType_t::FLOAT)
        .set_compute_data_type(fe::DataType_t::FLOAT);
  }

  void write_forward() {
    auto options = common_options<fe::graph::SDPA_attributes>();
    options.set_generate_stats(true);
    const auto [out, statistics] =
        graph_.sdpa(input(Role::q), input(Role::k), input(Role::v), options);
    output(out, Role::out);
    output(statistics, Role::statistics);
  }

  void write_backward(bool deterministic) {
    auto options = common_options<fe::graph::SDPA_backward_attributes>();
    options.set_deterministic_algorithm(deterministic);
    const auto [q, k, v] =
        graph_.sdpa_backward(input(Role::q), input(Role::k), input(Role::v), input(Role::out),
                             input(Role::out_gradient), input(Role::statistics), options);
    output(q, Role::q_gradient);
    output(k, Role::k_gradient);
    output(v, Role::v_gradient);
  }

 private:
  template <class Options>
  Options common_options() {
    Options options;
    options.set_attn_scale(wanted_.scale);
    if (wanted_.causal) {
      const bool square =
          wanted_.shapes.at(Role::q).sizes[2] == wanted_.shapes.at(Role::k).sizes[2];
      options
          .set_diagonal_alignment(square ? fe::DiagonalAlignment_t::TOP_LEFT
                                         : fe::DiagonalAlignment_t::BOTTOM_RIGHT)
          .set_diagonal_band_right_bound(0);
    }
    // It keeps the keys with key + bound > query, which is our window.
    if (wanted_.window > 0) options.set_diagonal_band_left_bound(wanted_.window);
    if (wanted_.dropout > 0) {
      options.set_dropout(wanted_.dropout, input(Role::seed), input(Role::offset));
    }
    return options;
  }

  void describe(fe::graph::Tensor_attributes& tensor, Role role) const {
    tensor.set_uid(static_cast<std::int64_t>(role));
    if (role == Role::seed || role == Role::offset) {
      tensor.set_dim({1, 1, 1, 1}).set_stride({1, 1, 1, 1}).set_data_type(fe::DataType_t::INT64);
      return;
    }
    const AttentionShape& shape = wanted_.shapes.at(role);
    tensor.set_dim({shape.sizes.begin(), shape.sizes.end()})
        .set_stride({shape.strides.begin(), shape.strides.end()})
        .set_data_type(role == Role::statistics ? fe::DataType_t::FLOAT : fe::DataType_t::BFLOAT16);
  }

  Operand input(Role role) {
    fe::graph::Tensor_attributes tensor;
    describe(tensor, role);
    return graph_.tensor(tensor);
  }

  void output(const Operand& tensor, Role role) const { describe(tensor->set_output(true), role); }

  const AttentionGraph& wanted_;
  fe::graph::Graph& graph_;
};

class Cudnn final : public AttentionLibrary {
 public:
  explicit Cudnn(const CudnnRequest& request) : request_(request) {
    if (const std::string& json = request.described_gpu; !json.empty()) {
      described_gpu_ = std::make_shared<fe::DeviceProperties>();
      check(described_gpu_->deserialize({json.begin(), json.end()}));
      return;
    }
    cudnnHandle_t handle = nullptr;
    check(cudnnCreate(&handle));
    handle_.reset(handle);
    check(cudnnSetStream(handle, request.stream));
  }

  int version() const override { return cudnn_version(); }

  Answer inspect(const AttentionGraph& wanted) override {
    return answer([&] { return graph_for(wanted).expected_workspace(); });
  }

  Answer build(const AttentionGraph& wanted) override {
    return answer([&] {
      RankedGraph& graph = graph_for(wanted);
      if (!built_.contains(wanted)) check(graph.build_plans());
      built_.insert(wanted);
      Index bytes = 0;
      check(graph.get_workspace_size(bytes));
      return bytes;
    });
  }

  void attend(const AttentionCall& call, void* workspace) override {
    std::unordered_map<std::int64_t, void*> by_id;
    for (const auto& [role, data] : call.data) by_id[static_cast<std::int64_t>(role)] = data;
    fe::error_t status = graphs_.at(call.graph)->execute(handle_.get(), by_id, workspace);
    if (status.is_good()) return;
    fail("cuDNN failed while attending: {}. PLAIT_CUDA_DISABLE=cudnn does without it.",
         status.get_message());
  }

 private:
  static Answer answer(const std::function<Index()>& workspace_bytes) {
    try {
      return {.workspace_bytes = workspace_bytes()};
    } catch (const std::exception& error) {
      return {.refusal = fmt::format("it says: {}", error.what())};
    }
  }

  // Validated, with its engines ranked.
  RankedGraph& graph_for(const AttentionGraph& wanted) {
    if (const auto found = graphs_.find(wanted); found != graphs_.end()) return *found->second;
    auto graph = std::make_unique<RankedGraph>();
    graph->set_sm_version(request_.sm_version).set_device_properties(described_gpu_);
    GraphWriter writer(wanted, *graph);
    if (wanted.backward()) {
      writer.write_backward(request_.deterministic);
    } else {
      writer.write_forward();
    }
    check(graph->validate());
    check(graph->build_operation_graph(handle_.get()));
    check(graph->create_execution_plans({fe::HeurMode_t::A}));
    check(graph->check_support());
    return *(graphs_[wanted] = std::move(graph));
  }

  CudnnRequest request_;
  std::shared_ptr<fe::DeviceProperties> described_gpu_;
  Owned<cudnnHandle_t, cudnnDestroy> handle_;
  std::map<AttentionGraph, std::unique_ptr<RankedGraph>> graphs_;
  std::set<AttentionGraph> built_;
};

std::unique_ptr<AttentionLibrary> open_cudnn(const CudnnRequest& request) {
  return std::make_unique<Cudnn>(request);
}

}  // namespace
}  // namespace plait::cuda

const plait::cuda::CudnnModule plait_cudnn = {plait::cuda::cudnn_version, plait::cuda::open_cudnn};
