# libplait_cuda.so, built only where the CUDA Toolkit is found, and its optional modules
# libplait-cudnn.so and libplait-nccl.so.

find_package(CUDAToolkit 12 QUIET)
if(NOT CUDAToolkit_FOUND OR NOT TARGET CUDA::cublasLt)
  message(STATUS "No CUDA Toolkit 12 or later: the CUDA plug-in is not built")
  return()
endif()

if(NOT CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
endif()
# Each library of kernels names its own chips.
set(CMAKE_CUDA_ARCHITECTURES OFF)
set(CMAKE_CUDA_FLAGS_RELEASE "-O2")
enable_language(CUDA)
# CMake before 3.25.2 does not know that nvcc has C++20.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)

# Finds an optional NVIDIA library beside the toolkit or in the system's folders.
function(plait_find_nvidia name header)
  string(TOUPPER ${name} prefix)
  find_path(${prefix}_INCLUDE_DIR ${header} HINTS ${CUDAToolkit_INCLUDE_DIRS})
  find_library(${prefix}_LIBRARY ${name} HINTS ${CUDAToolkit_LIBRARY_DIR})
  if(${prefix}_INCLUDE_DIR AND ${prefix}_LIBRARY)
    add_library(nvidia::${name} INTERFACE IMPORTED GLOBAL)
    target_include_directories(nvidia::${name} INTERFACE ${${prefix}_INCLUDE_DIR})
    target_link_libraries(nvidia::${name} INTERFACE ${${prefix}_LIBRARY})
  else()
    message(STATUS "No ${name}: the CUDA plug-in is built without it")
  endif()
endfunction()
plait_find_nvidia(nccl nccl.h)
plait_find_nvidia(cudnn cudnn_graph.h)
# What is found is not cached, so that a build folder follows the version that scripts/setup fetches.
find_path(CUDNN_FRONTEND_INCLUDE_DIR cudnn_frontend.h NO_CACHE
          HINTS $ENV{XDG_CACHE_HOME}/plait/cudnn-frontend-1.23.0/include
                $ENV{HOME}/.cache/plait/cudnn-frontend-1.23.0/include)

# plait_cuda_kernels(NAME CHIPS SOURCE...), where CHIPS is what nvcc's -gencode takes.
function(plait_cuda_kernels name chips)
  add_library(${name} OBJECT ${ARGN})
  target_link_libraries(${name} PRIVATE plait_core)
  set_target_properties(${name} PROPERTIES CUDA_STANDARD 20 CUDA_VISIBILITY_PRESET hidden)
  target_compile_options(${name} PRIVATE
    "-gencode=${chips}" --extended-lambda --expt-relaxed-constexpr -Xptxas=--warn-on-spills
    "$<$<BOOL:${PLAIT_WERROR}>:--Werror=all-warnings>")
endfunction()

file(GLOB_RECURSE own_kernels CONFIGURE_DEPENDS own/*.cu)
file(GLOB hopper_kernels CONFIGURE_DEPENDS own/hopper/*.cu own/fp8.cu)
list(REMOVE_ITEM own_kernels ${hopper_kernels})
# These use nothing newer than sm_80, so one pass of the front end serves every chip.
plait_cuda_kernels(plait_cuda_kernels "arch=compute_80,code=[sm_80,sm_90,compute_80]" ${own_kernels})
plait_cuda_kernels(plait_hopper_kernels "arch=compute_90a,code=sm_90a" ${hopper_kernels})

# They are memory-bound. Without fused multiply-adds of the compiler's choosing, an element's result
# depends neither on its place in a vector, nor on what its kernel is fused with.
set_source_files_properties(own/activations.cu own/experts.cu own/fp8.cu own/grid_sums.cu
                            own/loss.cu own/norms.cu own/optimizer.cu own/rotation.cu
                            own/short_norms.cu own/routing.cu PROPERTIES COMPILE_OPTIONS --fmad=false)
# These must give the bits of a CPU.
set_source_files_properties(own/draws.cu PROPERTIES COMPILE_OPTIONS --fmad=false)

# The choice of kernels and of the libraries' arguments, which needs no CUDA header.
file(GLOB calls CONFIGURE_DEPENDS *.cpp calls/*.cpp)
add_library(plait_cuda_calls OBJECT ${calls})
target_link_libraries(plait_cuda_calls PRIVATE plait_core)

add_library(plait_cuda_runtime OBJECT runtime/blas.cpp runtime/cuda_device.cpp runtime/gpu.cpp
                                      runtime/gpu_queue.cpp runtime/optional_features.cpp)
target_link_libraries(plait_cuda_runtime PRIVATE plait_plugin CUDA::toolkit)

# plait_cuda_library(NAME [LIBRARY_FILE]) makes a shared library beside the program, which finds the
# toolkit's libraries and that file. Its path leaves out the toolkit's stub of the driver.
function(plait_cuda_library name)
  add_library(${name} MODULE)
  get_filename_component(folder "${ARGN}" DIRECTORY)
  set(folders ${folder} ${CUDAToolkit_LIBRARY_DIR})
  set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
                                           INSTALL_RPATH "${folders}")
  target_link_options(${name} PRIVATE LINKER:--no-undefined LINKER:--no-as-needed)
  set_property(GLOBAL APPEND PROPERTY PLAIT_CUDA_LIBRARIES ${name})
endfunction()

plait_cuda_library(plait_cuda)
target_sources(plait_cuda PRIVATE runtime/modules.cpp ../host/memory.cpp)
# The driver comes first, so that a machine without one gives up before it loads cuBLASLt's
# hundreds of megabytes.
target_link_libraries(plait_cuda PRIVATE plait_cuda_kernels plait_hopper_kernels plait_cuda_calls
                      plait_cuda_runtime plait_core CUDA::cuda_driver CUDA::cudart_static CUDA::cublasLt)

if(TARGET nvidia::nccl)
  add_library(plait_cuda_nccl OBJECT runtime/nccl_communicator.cpp)
  target_link_libraries(plait_cuda_nccl PRIVATE plait_core CUDA::toolkit nvidia::nccl)
  plait_cuda_library(plait-nccl ${NCCL_LIBRARY})
  target_sources(plait-nccl PRIVATE calls/nccl_settings.cpp runtime/gpu.cpp)
  target_link_libraries(plait-nccl PRIVATE plait_cuda_nccl plait_core CUDA::cudart_static
                                           nvidia::nccl)
  add_dependencies(plait_cuda plait-nccl)
endif()

if(TARGET nvidia::cudnn AND TARGET CUDA::nvrtc AND CUDNN_FRONTEND_INCLUDE_DIR)
  plait_cuda_library(plait-cudnn ${CUDNN_LIBRARY})
  target_sources(plait-cudnn PRIVATE runtime/cudnn_attention.cpp)
  target_include_directories(plait-cudnn SYSTEM PRIVATE ${CUDNN_FRONTEND_INCLUDE_DIR})
  # The frontend only describes graphs, and takes minutes to optimise.
  target_compile_options(plait-cudnn PRIVATE -O0)
  target_compile_definitions(plait-cudnn PRIVATE CUDNN_FRONTEND_SKIP_JSON_LIB)
  target_link_libraries(plait-cudnn PRIVATE plait_core CUDA::cudart_static nvidia::cudnn CUDA::nvrtc)
  add_dependencies(plait_cuda plait-cudnn)
elseif(TARGET nvidia::cudnn)
  message(STATUS "No cuDNN frontend (scripts/setup fetches it): the plug-in is built without cuDNN")
endif()
