#include "kernels/cuda/runtime/blas.h"

namespace plait::cuda {
namespace {

// What NVIDIA recommends for Hopper.
constexpr std::uint64_t workspace_bytes = 32 << 20;

void check_blas(cublasStatus_t status, std::string_view doing) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  fail("cuBLASLt failed while {}: {}.", doing, cublasLtGetStatusString(status));
}

// Each attribute has one exact type, which callers spell out.
template <class T>
void set(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t attribute,
         std::type_identity_t<T> value) {
  check_blas(cublasLtMatmulDescSetAttribute(operation, attribute, static_cast<const void*>(&value),
                                            sizeof(T)),
             "describing a product");
}
template <class T>
void set(cublasLtMatrixLayout_t layout, cublasLtMatrixLayoutAttribute_t attribute,
         std::type_identity_t<T> value) {
  check_blas(cublasLtMatrixLayoutSetAttribute(layout, attribute, &value, sizeof value),
             "describing a matrix");
}
template <class T>
void set(cublasLtMatmulPreference_t preference, cublasLtMatmulPreferenceAttributes_t attribute,
         std::type_identity_t<T> value) {
  check_blas(cublasLtMatmulPreferenceSetAttribute(preference, attribute, &value, sizeof value),
             "stating a preference");
}

cudaDataType data_type(DType type) {
  if (type == DType::fp8) return CUDA_R_8F_E4M3;
  return type == DType::bf16 ? CUDA_R_16BF : CUDA_R_32F;
}

void describe(const GemmMatrix& matrix, int batches, auto& owner) {
  cublasLtMatrixLayout_t layout = nullptr;
  check_blas(cublasLtMatrixLayoutCreate(&layout, data_type(matrix.type), matrix.rows,
                                        matrix.columns, matrix.leading),
             "describing a matrix");
  owner.reset(layout);
  if (batches == 1) return;
  set<std::int32_t>(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, batches);
  set<std::int64_t>(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrix.batch_stride);
}

cublasLtEpilogue_t epilogue_of(const GemmCall& call) {
  if (call.gelu_gradient) return CUBLASLT_EPILOGUE_DGELU;
  if (call.before_gelu.data == nullptr) {
    return call.bias != nullptr ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
  }
  return call.bias != nullptr ? CUBLASLT_EPILOGUE_GELU_AUX_BIAS : CUBLASLT_EPILOGUE_GELU_AUX;
}

void set_further_operands(cublasLtMatmulDesc_t operation, const GemmCall& call) {
#if CUBLAS_VERSION >= 120900
  if (call.a.scales != nullptr) {
    set<std::int32_t>(operation, CUBLASLT_MATMUL_DESC_A_SCALE_MODE,
                      CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F);
    set<std::int32_t>(operation, CUBLASLT_MATMUL_DESC_B_SCALE_MODE,
                      CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F);
    set<const void*>(operation, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, call.a.scales);
    set<const void*>(operation, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, call.b.scales);
  }
#endif
  if (call.bias != nullptr) {
    set<const void*>(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, call.bias);
  }
  if (call.before_gelu.data != nullptr) {
    set<void*>(operation, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, call.before_gelu.data);
    set<std::int64_t>(operation, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, call.before_gelu.leading);
  }
}

// The epilogue's operands have no preference of their own, and are accessed as the output is.
int output_alignment(const GemmCall& call) {
  const GemmMatrix bias = {.data = const_cast<void*>(call.bias)};
  return std::min({call.d.alignment(), call.before_gelu.alignment(), bias.alignment()});
}

}  // namespace

bool has_block_scales() {
  return std::min<std::size_t>(CUBLAS_VERSION, cublasLtGetVersion()) >= 120900;
}

Blas::Blas(Gpu& gpu) : stream_(gpu.compute()), workspace_(gpu.allocate(workspace_bytes)) {
  cublasLtHandle_t handle = nullptr;
  check_blas(cublasLtCreate(&handle), "starting");
  handle_.reset(handle);
}

const Blas::Plan& Blas::plan_for(const GemmCall& call) {
  std::vector<Index> key = {call.transpose_a,  call.transpose_b,       call.batches,
                            epilogue_of(call), output_alignment(call), call.before_gelu.leading};
  for (const GemmMatrix& m : {call.a, call.b, call.d}) {
    key.insert(key.end(), {static_cast<Index>(m.type), m.rows, m.columns, m.leading, m.batch_stride,
                           m.alignment()});
  }
  auto found = plans_.find(key);
  if (found == plans_.end()) found = plans_.emplace(std::move(key), make_plan(call)).first;
  return found->second;
}

Blas::Plan Blas::make_plan(const GemmCall& call) const {
  Plan plan;
  cublasLtMatmulDesc_t operation = nullptr;
  // Not TF32: fp32 means fp32.
  check_blas(cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F),
             "describing a product");
  plan.operation.reset(operation);
  const auto operation_of = [](bool transpose) { return transpose ? CUBLAS_OP_T : CUBLAS_OP_N; };
  set<std::int32_t>(operation, CUBLASLT_MATMUL_DESC_TRANSA, operation_of(call.transpose_a));
  set<std::int32_t>(operation, CUBLASLT_MATMUL_DESC_TRANSB, operation_of(call.transpose_b));
  set<std::uint32_t>(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue_of(call));
  set_further_operands(operation, call);
  describe(call.a, call.batches, plan.a);
  describe(call.b, call.batches, plan.b);
  describe(call.d, call.batches, plan.d);

  cublasLtMatmulPreference_t wanted = nullptr;
  check_blas(cublasLtMatmulPreferenceCreate(&wanted), "stating a preference");
  const Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy> owner(wanted);
  set<std::uint64_t>(wanted, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace_bytes);
  // A split sum must not be rounded to the output's type on the way.
  set<std::uint32_t>(wanted, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                     CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  // Unless told, the heuristics assume 256 bytes.
  set<std::uint32_t>(wanted, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, call.a.alignment());
  set<std::uint32_t>(wanted, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, call.b.alignment());
  set<std::uint32_t>(wanted, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, output_alignment(call));
  set<std::uint32_t>(wanted, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, output_alignment(call));

  cublasLtMatmulHeuristicResult_t best = {};
  int count = 0;
  const cublasStatus_t status =
      cublasLtMatmulAlgoGetHeuristic(handle_.get(), operation, plan.a.get(), plan.b.get(),
                                     plan.d.get(), plan.d.get(), wanted, 1, &best, &count);
  if (status == CUBLAS_STATUS_NOT_SUPPORTED) return plan;
  check_blas(status, "choosing an algorithm");
  plan.found = count > 0 && best.state == CUBLAS_STATUS_SUCCESS;
  plan.algorithm = best.algo;
  return plan;
}

void Blas::multiply(const GemmCall& call) {
  const Plan& plan = plan_for(call);
  set_further_operands(plan.operation.get(), call);
  const float alpha = 1, beta = call.accumulate ? 1 : 0;
  check_blas(
      cublasLtMatmul(handle_.get(), plan.operation.get(), &alpha, call.a.data, plan.a.get(),
                     call.b.data, plan.b.get(), &beta, call.d.data, plan.d.get(), call.d.data,
                     plan.d.get(), &plan.algorithm, workspace_.get(), workspace_bytes, stream_),
      "multiplying");
}

}  // namespace plait::cuda
