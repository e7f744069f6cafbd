// Stands in for NVIDIA's driver where cuDNN loads the kernels that it has compiled. Each function
// succeeds, and those that make a handle give one that is never used.

namespace {

int make(void** handle) {
  static char dummy;
  *handle = &dummy;
  return 0;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
int cuLibraryLoadData(void** library) { return make(library); }
int cuLibraryGetKernel(void** kernel) { return make(kernel); }
int cuKernelSetAttribute() { return 0; }
int cuLibraryUnload() { return 0; }
}
// NOLINTEND(readability-identifier-naming)
