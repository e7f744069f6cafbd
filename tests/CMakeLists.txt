find_package(GTest 1.12 REQUIRED)

# The tests' own code is not what takes their time, and compiles several times faster unoptimised.
add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-O0>)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(plait_test_support STATIC ${support_sources})
target_link_libraries(plait_test_support PUBLIC plait_core GTest::gmock)
set_source_files_properties(support/program.cpp PROPERTIES COMPILE_DEFINITIONS
  "PLAIT_PROGRAM=\"${PROJECT_BINARY_DIR}/plait\";PLAIT_SOURCE=\"${PROJECT_SOURCE_DIR}\"")

# plait_tests(NAME LIBRARY...) builds the current folder's .cpp files as NAME_tests.
function(plait_tests name)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_executable(${name}_tests ${sources})
  target_link_libraries(${name}_tests PRIVATE ${ARGN} plait_test_support GTest::gmock_main)
  add_test(NAME ${name} COMMAND ${name}_tests --gtest_brief=1)
endfunction()

add_library(plait_mpi_test_main STATIC support/mpi/main.cpp)
target_link_libraries(plait_mpi_test_main PUBLIC plait_parallel plait_test_support)

# plait_mpi_tests(NAME RANKS n... LIBRARIES library... [SOURCES file...]) builds NAME_tests, by default
# from the current folder's .cpp files, and runs it under mpirun on each number of ranks.
function(plait_mpi_tests name)
  cmake_parse_arguments(ARG "" "" "RANKS;LIBRARIES;SOURCES" ${ARGN})
  if(NOT ARG_SOURCES)
    file(GLOB ARG_SOURCES CONFIGURE_DEPENDS *.cpp)
  endif()
  add_executable(${name}_tests ${ARG_SOURCES})
  target_link_libraries(${name}_tests PRIVATE ${ARG_LIBRARIES} plait_mpi_test_main)
  foreach(ranks ${ARG_RANKS})
    add_test(NAME ${name}_on_${ranks}
             COMMAND mpirun --allow-run-as-root --oversubscribe --bind-to none -n ${ranks}
                     $<TARGET_FILE:${name}_tests> --gtest_brief=1)
  endforeach()
endfunction()

file(GLOB folders CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(folder ${folders})
  cmake_path(GET folder PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
