#pragma once

#include <map>
#include <vector>

#include <cublasLt.h>

#include "kernels/cuda/calls/gemm_call.h"
#include "kernels/cuda/runtime/gpu.h"

namespace plait::cuda {

// Whether this cuBLASLt multiplies fp8 with a scale for each block.
bool has_block_scales();

// cuBLASLt on the compute stream. Each shape keeps the algorithm that the heuristics rank first:
// timing the candidates would let a run's bits depend on chance.
class Blas {
 public:
  explicit Blas(Gpu& gpu);

  // Chooses the algorithm. False if there is none.
  bool prepare(const GemmCall& call) { return plan_for(call).found; }
  void multiply(const GemmCall& call);

 private:
  using Layout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;

  struct Plan {
    Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> operation;
    Layout a, b, d;
    cublasLtMatmulAlgo_t algorithm = {};
    bool found = false;
  };

  const Plan& plan_for(const GemmCall& call);
  Plan make_plan(const GemmCall& call) const;

  cudaStream_t stream_;
  std::shared_ptr<void> workspace_;
  Owned<cublasLtHandle_t, cublasLtDestroy> handle_;
  std::map<std::vector<Index>, Plan> plans_;
};

}  // namespace plait::cuda
