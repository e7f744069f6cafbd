# The CUDA kernels' own source, built for the CPU under AddressSanitizer. This needs no toolkit.

plait_mpi_tests(cuda_waiting RANKS 1 2 SOURCES runtime/waiting_test.cpp QUICK .)

find_package(Boost QUIET COMPONENTS context)
if(NOT Boost_FOUND)
  message(STATUS "No Boost.Context: the CUDA kernels are not tested")
  return()
endif()

set(cuda ${PROJECT_SOURCE_DIR}/kernels/cuda)
file(GLOB_RECURSE own_kernels CONFIGURE_DEPENDS ${cuda}/own/*.cu)
file(GLOB calls CONFIGURE_DEPENDS ${cuda}/*.cpp ${cuda}/calls/*.cpp)
set_source_files_properties(${own_kernels} PROPERTIES LANGUAGE CXX)

# A GPU faults on a misaligned vector, where a CPU would let it pass.
set(sanitize -fsanitize=address,alignment -fno-sanitize-recover=all)
add_library(plait_cuda_emulated STATIC ${own_kernels} ${calls})
target_compile_options(plait_cuda_emulated PRIVATE ${sanitize} -O1 -g1 -fno-strict-aliasing)
target_link_options(plait_cuda_emulated PUBLIC ${sanitize})
target_link_libraries(plait_cuda_emulated PUBLIC plait_cuda_emulator)

file(GLOB emulator_sources CONFIGURE_DEPENDS emulator/*.cpp)
add_library(plait_cuda_emulator STATIC ${emulator_sources})
target_compile_options(plait_cuda_emulator PRIVATE -O2)
set_source_files_properties(emulator/tensor_core.cpp PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")
target_link_libraries(plait_cuda_emulator PUBLIC plait_kernels PRIVATE Boost::context)

add_library(plait_hopper_cases STATIC gpu/hopper_cases.cpp)
target_link_libraries(plait_hopper_cases PUBLIC plait_kernels)
plait_tests(cuda plait_cuda_emulated plait_hopper_cases QUICK "^(Emulator|EmulatedLoss|EmulatedAttention)")
plait_mpi_tests(cuda_exact RANKS 4 LIBRARIES plait_cuda_emulated plait_trials
                SOURCES layouts/exact_test.cpp ../layouts/draws.cpp ../layouts/exact_draws.cpp)

if(NOT TARGET plait_cuda)
  return()
endif()

find_package(CUDAToolkit REQUIRED QUIET)
plait_test(cuda_flash_code
           COMMAND ${CMAKE_COMMAND} -DNVCC=${CUDAToolkit_NVCC_EXECUTABLE} -DSOURCE=${PROJECT_SOURCE_DIR}
                   -P ${CMAKE_CURRENT_SOURCE_DIR}/flash_code_test.cmake)
plait_test(cuda_hopper_code
           COMMAND ${CMAKE_COMMAND} -DNVCC=${CUDAToolkit_NVCC_EXECUTABLE} -DSOURCE=${PROJECT_SOURCE_DIR}
                   -P ${CMAKE_CURRENT_SOURCE_DIR}/hopper_code_test.cmake)

# The real plug-in on a real GPU.
add_library(plait_attention_cases STATIC gpu/attention_cases.cpp)
target_link_libraries(plait_attention_cases PUBLIC plait_kernels plait_mpi_test_main)
plait_mpi_tests(cuda_gpu RANKS 1 SOURCES gpu/device_test.cpp
                LIBRARIES plait_attention_cases plait_hopper_cases
                ENVIRONMENT PLAIT_PLUGIN_PATH=${PROJECT_BINARY_DIR})
add_dependencies(cuda_gpu_tests plait_cuda)

if(NOT PLAIT_SANITIZE)
  plait_test(cuda_bundle COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/bundle_test.sh ${PROJECT_BINARY_DIR})
endif()

# The real cuDNN, with a stand-in for the driver. The program lies beside the modules that it loads.
find_program(PATCHELF patchelf)
find_library(CUDA_DRIVER_STUB cuda PATHS ${CUDAToolkit_LIBRARY_DIR}/stubs NO_DEFAULT_PATH)
if(TARGET plait-cudnn AND TARGET plait-nccl AND PATCHELF AND CUDA_DRIVER_STUB)
  # The toolkit's stub, under another name, supplies the functions that the stand-in lacks.
  set(stubs ${CMAKE_CURRENT_BINARY_DIR}/driver)
  add_custom_command(OUTPUT ${stubs}/libstub.so DEPENDS ${CUDA_DRIVER_STUB}
    COMMAND ${PATCHELF} --set-soname libstub.so --output ${stubs}/libstub.so ${CUDA_DRIVER_STUB})
  add_library(cuda_driver_stand_in SHARED cudnn/driver.cpp ${stubs}/libstub.so)
  target_link_libraries(cuda_driver_stand_in PRIVATE -Wl,--no-as-needed ${stubs}/libstub.so)
  set_target_properties(cuda_driver_stand_in PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                                                        LIBRARY_OUTPUT_DIRECTORY ${stubs})
  set(broken ${CMAKE_CURRENT_BINARY_DIR}/broken)
  file(MAKE_DIRECTORY ${broken})
  file(TOUCH ${broken}/libcudnn.so.9 ${broken}/libnccl.so.2)

  add_executable(cuda_cudnn_tests cudnn/cudnn_test.cpp cudnn/modules_test.cpp
    ${cuda}/calls/attention_call.cpp ${cuda}/calls/attention_plan.cpp ${cuda}/calls/gemm_call.cpp
    ${cuda}/runtime/modules.cpp)
  target_link_libraries(cuda_cudnn_tests PRIVATE plait_core CUDA::toolkit GTest::gmock_main)
  set_target_properties(cuda_cudnn_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  add_dependencies(cuda_cudnn_tests plait-cudnn plait-nccl cuda_driver_stand_in)
  plait_cases(cuda_cudnn FILTER -Broken*
              COMMAND env LD_LIBRARY_PATH=${stubs} $<TARGET_FILE:cuda_cudnn_tests>)
  plait_cases(cuda_broken_libraries FILTER Broken*
              COMMAND env LD_LIBRARY_PATH=${broken}:${stubs} $<TARGET_FILE:cuda_cudnn_tests>)
  # The plug-in itself must load without them, and get as far as looking for a GPU.
  plait_test(cuda_without_libraries COMMAND plait devices)
  set_tests_properties(cuda_without_libraries PROPERTIES
    ENVIRONMENT "LD_LIBRARY_PATH=${broken}:${stubs};PLAIT_PLUGIN_PATH=${PROJECT_BINARY_DIR}"
    PASS_REGULAR_EXPRESSION "CUDA says")
endif()

# The plug-in's own host code, linked to the emulated kernels and to mocks of NVIDIA's libraries.
if(NOT TARGET nvidia::nccl OR NOT CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  return()
endif()
find_package(MPI REQUIRED COMPONENTS C)

file(GLOB mock_sources CONFIGURE_DEPENDS mock/*.cpp)
add_library(plait_cuda_mocks OBJECT ${mock_sources})
target_link_libraries(plait_cuda_mocks PRIVATE plait_core MPI::MPI_C)
target_include_directories(plait_cuda_mocks SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS}
                                                          ${NCCL_INCLUDE_DIR})
target_compile_definitions(plait_cuda_mocks PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
set(mocked plait_cuda_runtime plait_cuda_nccl plait_cuda_mocks plait_cuda_emulated deferred_device MPI::MPI_C
           CUDA::cublasLt)

plait_mpi_tests(cuda_runtime RANKS 2 LIBRARIES ${mocked} plait_attention_cases plait_hopper_cases
                SOURCES runtime/links_test.cpp runtime/runtime_test.cpp runtime/slices_test.cpp)

# The same as a plug-in, which any program finds as `cuda` when it is started `with_mock`.
add_library(plait_mock_cuda MODULE)
target_link_libraries(plait_mock_cuda PRIVATE ${mocked})
set_target_properties(plait_mock_cuda PROPERTIES OUTPUT_NAME plait_cuda
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/mock)
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libasan.so
                OUTPUT_VARIABLE libasan OUTPUT_STRIP_TRAILING_WHITESPACE)
set(with_mock env PLAIT_PLUGIN_PATH=${CMAKE_CURRENT_BINARY_DIR}/mock LD_PRELOAD=${libasan}
                  ASAN_OPTIONS=detect_leaks=0)
set(on_mock MUST_RUN COMMAND ${with_mock} $<TARGET_FILE:cuda_gpu_tests>)
plait_cases(cuda_mock_products FILTER Gpu.MatrixProducts*:GpuRaces.* ${on_mock})
plait_cases(cuda_mock_attention FILTER GpuAttention.AgreesAnd*:*PerRankDropout* ${on_mock})
plait_cases(cuda_mock_transfers FILTER GpuTransfers.* RANKS 3 ${on_mock})
plait_cases(cuda_mock_hopper FILTER GpuHopper.* MUST_RUN
            COMMAND ${with_mock} PLAIT_MOCK_HOPPER=1 $<TARGET_FILE:cuda_gpu_tests>)
plait_test(cuda_mock_training COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/mock_training_test.sh
                                      $<TARGET_FILE:plait> ${with_mock})
plait_test(cuda_check_script COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/gpu_check_test.sh
                                     ${PROJECT_BINARY_DIR} ${with_mock})
