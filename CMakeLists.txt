cmake_minimum_required(VERSION 3.22)
project(Plait VERSION 0.2.0 LANGUAGES C CXX
        DESCRIPTION "Trains language models with the same result on every parallel layout")

option(PLAIT_TESTS "Build the tests" ON)
option(PLAIT_WERROR "Treat compiler warnings as errors" OFF)
option(PLAIT_FUZZ "Build only the fuzzers, with clang: see scripts/fuzz" OFF)
set(PLAIT_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

include(cmake/requirements.cmake)
include(cmake/toolchain.cmake)
include(cmake/folders.cmake)

if(PLAIT_FUZZ)
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-fsanitize=fuzzer-no-link>)
  foreach(folder core data tests/fuzz)
    add_subdirectory(${folder})
  endforeach()
  return()
endif()

if(SKBUILD)
  execute_process(COMMAND ${CMAKE_COMMAND} -E env PYTHON=${Python_EXECUTABLE}
                          bash ${PROJECT_SOURCE_DIR}/scripts/lib/fetch-wheels PLAIT_CUDA=${PLAIT_CUDA})
endif()

foreach(folder core data models kernels parallel schedules launcher)
  add_subdirectory(${folder})
endforeach()
include(cmake/install.cmake)
if(SKBUILD)
  include(cmake/wheel.cmake)
endif()

if(PLAIT_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(benchmarks)
endif()
