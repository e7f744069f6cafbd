plait_tests(kernels plait_kernels QUICK "^(Registry|Reference)|OnOneThread/avx2")

# One tiny plug-in, built well, with another version, and as a device that is never there.
foreach(name toy stale absent)
  add_library(plait_${name} MODULE plugins/toy_plugin.cpp)
  target_link_libraries(plait_${name} PRIVATE plait_plugin plait_kernels)
  target_compile_definitions(plait_${name} PRIVATE PLUGIN_NAME="${name}")
  set_target_properties(plait_${name} PROPERTIES
                        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/plugins)
  add_dependencies(kernels_tests plait_${name})
endforeach()
