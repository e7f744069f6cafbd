// cuBLASLt's descriptors work without a GPU, so the real library makes and checks those. Only the
// calls that need a GPU are replaced, and they read what they are asked back from the descriptors.

#include "tests/cuda/emulator/libraries.h"

#include <cublasLt.h>

#include "tests/cuda/emulator/machine.h"
#include "tests/cuda/mock/mock_cuda.h"

namespace plait::cuda {
namespace {

template <class T, class Getter, class Descriptor, class Attribute>
T get(Getter getter, Descriptor descriptor, Attribute attribute) {
  T value{};
  std::size_t written = 0;
  if (getter(descriptor, attribute, static_cast<void*>(&value), sizeof(T), &written) !=
      CUBLAS_STATUS_SUCCESS) {
    emulator::fault("a cuBLASLt attribute could not be read");
  }
  return value;
}

GemmMatrix matrix_of(cublasLtMatrixLayout_t layout, const void* data) {
  const auto size = [&](auto attribute) {
    return get<Index>(cublasLtMatrixLayoutGetAttribute, layout, attribute);
  };
  const int type = get<int>(cublasLtMatrixLayoutGetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_TYPE);
  const DType wide = type == CUDA_R_16BF ? DType::bf16 : DType::f32;
  return {const_cast<void*>(data),           type == CUDA_R_8F_E4M3 ? DType::fp8 : wide,
          size(CUBLASLT_MATRIX_LAYOUT_ROWS), size(CUBLASLT_MATRIX_LAYOUT_COLS),
          size(CUBLASLT_MATRIX_LAYOUT_LD),   size(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET)};
}

void read_operation(cublasLtMatmulDesc_t operation, GemmCall& call) {
  constexpr auto getter = cublasLtMatmulDescGetAttribute;
  call.transpose_a = get<int>(getter, operation, CUBLASLT_MATMUL_DESC_TRANSA) == CUBLAS_OP_T;
  call.transpose_b = get<int>(getter, operation, CUBLASLT_MATMUL_DESC_TRANSB) == CUBLAS_OP_T;
  if (call.a.type == DType::fp8) {
    if (get<int>(getter, operation, CUBLASLT_MATMUL_DESC_A_SCALE_MODE) !=
            CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F ||
        get<int>(getter, operation, CUBLASLT_MATMUL_DESC_B_SCALE_MODE) !=
            CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F) {
      emulator::fault("fp8 has other scales than the mock knows");
    }
    call.a.scales = get<void*>(getter, operation, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER);
    call.b.scales = get<void*>(getter, operation, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER);
  }
  const int epilogue = get<int>(getter, operation, CUBLASLT_MATMUL_DESC_EPILOGUE);
  if ((epilogue & CUBLASLT_EPILOGUE_BIAS) != 0) {
    call.bias = get<void*>(getter, operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER);
  }
  call.gelu_gradient = epilogue == CUBLASLT_EPILOGUE_DGELU;
  if (call.gelu_gradient || (epilogue & ~CUBLASLT_EPILOGUE_BIAS) == CUBLASLT_EPILOGUE_GELU_AUX) {
    call.before_gelu = call.d;
    call.before_gelu.data =
        get<void*>(getter, operation, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER);
    call.before_gelu.leading = get<Index>(getter, operation, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD);
  }
}

}  // namespace
}  // namespace plait::cuda

using namespace plait::cuda;

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

struct cublasLtContext {};

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  *handle = new cublasLtContext;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

// The "algorithm" relies on all the alignment that it was promised.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatmulPreference_t preference, int,
                                              cublasLtMatmulHeuristicResult_t results[],
                                              int* count) {
  if (!mock::knobs().cublas_has_algorithms) return CUBLAS_STATUS_NOT_SUPPORTED;
  *count = 1;
  results[0] = {.state = CUBLAS_STATUS_SUCCESS};
  auto* promise = results[0].algo.data;
  for (const auto attribute :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    *promise++ = get<std::uint32_t>(cublasLtMatmulPreferenceGetAttribute, preference, attribute);
  }
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t operation, const void* alpha,
                              const void* a, cublasLtMatrixLayout_t a_layout, const void* b,
                              cublasLtMatrixLayout_t b_layout, const void* beta, const void* c,
                              cublasLtMatrixLayout_t, void* d, cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* algorithm, void*, size_t,
                              cudaStream_t stream) {
  GemmCall call = {matrix_of(a_layout, a), matrix_of(b_layout, b), matrix_of(d_layout, d)};
  read_operation(operation, call);
  call.accumulate = *static_cast<const float*>(beta) == 1;
  const auto batches = [](cublasLtMatrixLayout_t layout) {
    return get<int>(cublasLtMatrixLayoutGetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT);
  };
  call.batches = batches(d_layout);
  if (*static_cast<const float*>(alpha) != 1 || c != d || batches(a_layout) != call.batches ||
      batches(b_layout) != call.batches) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  const auto* promise = algorithm->data;
  for (const void* operand : {a, b, c, static_cast<const void*>(d)}) {
    if (reinterpret_cast<std::uintptr_t>(operand) % *promise++ != 0)
      return CUBLAS_STATUS_NOT_SUPPORTED;
  }
  mock::knobs().fused_products += call.fused() ? 1 : 0;
  mock::enqueue(stream, [call] { emulator::multiply_as_cublas(call); });
  return CUBLAS_STATUS_SUCCESS;
}

// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
