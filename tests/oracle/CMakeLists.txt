plait_tests(oracle plait_data QUICK "^Models/Oracle.(LoadedWeights|.*/llama$)")
add_dependencies(oracle_tests plait)

# Programs with models of their own, which see only the public headers.
file(GLOB roberta_sources ${PROJECT_SOURCE_DIR}/examples/roberta/*.cpp)
add_executable(roberta ${roberta_sources})
add_executable(my_llama ${PROJECT_SOURCE_DIR}/examples/llama-variation/my_llama.cpp)
add_executable(replacing programs/replacing.cpp)
foreach(program roberta my_llama replacing)
  target_link_libraries(${program} PRIVATE Plait::plait)
  add_dependencies(oracle_tests ${program})
endforeach()
target_compile_definitions(oracle_tests PRIVATE PLAIT_OWN_PROGRAMS="${CMAKE_CURRENT_BINARY_DIR}")
