# What a wheel needs beyond an installation: it must run in any Python environment. It carries its
# libraries, but for the system's own, MPI's and NVIDIA's, which it finds in their wheels.

find_program(PATCHELF patchelf REQUIRED)

# Folders to search besides the environment's, such as a cluster's own MPI.
set(outside "")
if(MPI_HOME)
  list(GET MPI_C_LIBRARIES 0 library)
  cmake_path(GET library PARENT_PATH outside)
endif()

# From lib/plait. One wheel serves every version of Python, whose name is in the path.
set(nvidia "")
if(TARGET plait_cuda)
  find_package(CUDAToolkit QUIET)
  foreach(minor RANGE 10 19)
    foreach(package cu13 cublas cuda_nvrtc cudnn nccl)
      list(APPEND nvidia $ORIGIN/../python3.${minor}/site-packages/nvidia/${package}/lib)
    endforeach()
  endforeach()
  list(APPEND nvidia ${CUDAToolkit_LIBRARY_DIR})
endif()

install(CODE "
  set(patchelf [[${PATCHELF}]])
  set(outside [[${outside}]])
  set(nvidia [[${nvidia}]])
  include([[${CMAKE_CURRENT_LIST_DIR}/carry_libraries.cmake]])")
