find_package(GTest 1.12 REQUIRED)

# The tests' own code is not what takes their time, and compiles several times faster unoptimised.
add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-O0>)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(plait_test_support STATIC ${support_sources})
target_link_libraries(plait_test_support PUBLIC plait_core GTest::gmock)
set_source_files_properties(support/program.cpp PROPERTIES COMPILE_DEFINITIONS
  "PLAIT_PROGRAM=\"${PROJECT_BINARY_DIR}/plait\";PLAIT_SOURCE=\"${PROJECT_SOURCE_DIR}\"")

# What each test may take. That leaves room for a slow, busy machine.
set(time_limit 900)
if(PLAIT_SANITIZE)
  set(time_limit 3600)
endif()

# plait_test(NAME [QUICK] COMMAND word...) adds one command as a test. QUICK gives it that label. The
# status 77 is a skip.
function(plait_test name)
  cmake_parse_arguments(ARG QUICK "" COMMAND ${ARGN})
  add_test(NAME ${name} COMMAND ${ARG_COMMAND})
  set_tests_properties(${name} PROPERTIES TIMEOUT ${time_limit} SKIP_RETURN_CODE 77)
  if(ARG_QUICK)
    set_tests_properties(${name} PROPERTIES LABELS quick)
  endif()
endfunction()

# plait_cases(NAME COMMAND word... [RANKS n] [FILTER pattern] [QUICK regex] [MUST_RUN]) adds each case of
# a GoogleTest program as a test, under mpirun if there are RANKS. Those whose Suite.Case matches QUICK
# get the label `quick`. With MUST_RUN, a skip is a failure.
function(plait_cases name)
  list(JOIN ARGN "]=] [=[" words)
  set(script ${CMAKE_CURRENT_BINARY_DIR}/${name}_cases.cmake)
  file(GENERATE OUTPUT ${script} CONTENT "include([=[${PROJECT_SOURCE_DIR}/tests/support/add_cases.cmake]=])
add_cases(${name} SECONDS ${time_limit} FILTER * [=[${words}]=])\n")
  set_property(DIRECTORY APPEND PROPERTY TEST_INCLUDE_FILES ${script})
endfunction()

# plait_tests(NAME LIBRARY... [QUICK regex]) builds the current folder's .cpp files as NAME_tests.
function(plait_tests name)
  cmake_parse_arguments(ARG "" QUICK "" ${ARGN})
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_executable(${name}_tests ${sources})
  target_link_libraries(${name}_tests PRIVATE ${ARG_UNPARSED_ARGUMENTS} plait_test_support GTest::gmock_main)
  plait_cases(${name} COMMAND $<TARGET_FILE:${name}_tests> QUICK ${ARG_QUICK})
endfunction()

add_library(plait_mpi_test_main STATIC support/mpi/main.cpp)
target_link_libraries(plait_mpi_test_main PUBLIC plait_parallel plait_test_support)

# plait_mpi_tests(NAME RANKS n... LIBRARIES library... [SOURCES file...] [ENVIRONMENT name=value...]
# [QUICK regex]) builds NAME_tests, by default from the current folder's .cpp files, and runs it under
# mpirun on each number of ranks.
function(plait_mpi_tests name)
  cmake_parse_arguments(ARG "" QUICK "RANKS;LIBRARIES;SOURCES;ENVIRONMENT" ${ARGN})
  if(NOT ARG_SOURCES)
    file(GLOB ARG_SOURCES CONFIGURE_DEPENDS *.cpp)
  endif()
  add_executable(${name}_tests ${ARG_SOURCES})
  target_link_libraries(${name}_tests PRIVATE ${ARG_LIBRARIES} plait_mpi_test_main)
  foreach(ranks ${ARG_RANKS})
    plait_cases(${name}_on_${ranks} RANKS ${ranks} QUICK ${ARG_QUICK}
                COMMAND env ${ARG_ENVIRONMENT} $<TARGET_FILE:${name}_tests>)
  endforeach()
endfunction()

file(GLOB folders CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(folder ${folders})
  cmake_path(GET folder PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
