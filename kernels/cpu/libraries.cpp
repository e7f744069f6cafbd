#include <cstdint>

#include <Eigen/Core>
#include <dlfcn.h>
#include <omp.h>

#include "core/error.h"
#include "kernels/cpu/variants.h"

namespace plait::cpu {
namespace {

// dnnl_sgemm, which is row-major and the same in versions 2 and 3.
using Sgemm = int (*)(char transpose_a, char transpose_b, std::int64_t rows, std::int64_t columns,
                      std::int64_t depth, float alpha, const float* a, std::int64_t a_stride,
                      const float* b, std::int64_t b_stride, float beta, float* out,
                      std::int64_t out_stride);

Sgemm onednn_sgemm() {
  static const Sgemm sgemm = []() -> Sgemm {
    for (const char* name : {"libdnnl.so.3", "libdnnl.so.2"}) {
      if (void* library = dlopen(name, RTLD_LAZY | RTLD_LOCAL)) {
        return reinterpret_cast<Sgemm>(dlsym(library, "dnnl_sgemm"));
      }
    }
    return nullptr;
  }();
  return sgemm;
}

void onednn_product(const kernel::Matmul& k) {
  const int threads = omp_get_max_threads();
  omp_set_num_threads(1);
  const int status =
      onednn_sgemm()(k.transpose_a ? 'T' : 'N', k.transpose_b ? 'T' : 'N', k.out.rows,
                     k.out.columns, k.depth(), 1, k.a.data<float>(), k.a.stride, k.b.data<float>(),
                     k.b.stride, k.accumulate ? 1 : 0, k.out.data<float>(), k.out.stride);
  omp_set_num_threads(threads);
  if (status != 0) fail("oneDNN's matrix product ended with status {}.", status);
}

auto eigen_view(const Tensor& x) {
  using Matrix = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  return Eigen::Map<Matrix, Eigen::Unaligned, Eigen::OuterStride<>>(
      x.data<float>(), x.rows, x.columns, Eigen::OuterStride<>(x.stride));
}

}  // namespace

LibraryProduct load_onednn_product() {
  return onednn_sgemm() == nullptr ? nullptr : onednn_product;
}

void eigen_product(const kernel::Matmul& k) {
  const auto a = eigen_view(k.a);
  const auto b = eigen_view(k.b);
  auto out = eigen_view(k.out);
  if (!k.accumulate) out.setZero();
  if (k.transpose_a) {
    out.noalias() += a.transpose() * b;
  } else if (k.transpose_b) {
    out.noalias() += a * b.transpose();
  } else {
    out.noalias() += a * b;
  }
}

}  // namespace plait::cpu
