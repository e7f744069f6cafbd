option(PLAIT_CUDA "Build the CUDA plug-in if the CUDA Toolkit is found" ON)

# Plug-ins link plait_plugin. Their version is a hash of the headers that they share with the
# program, so that a stale plug-in is refused and not run with another layout of the same structs.
set(interface "")
set(shared_headers communicator.h device.h dtype.h error.h kernel.h kernels/*.h leaves.h nf4.h
                   random.h range.h tensor.h include/plait/model.h)
list(TRANSFORM shared_headers PREPEND ${PROJECT_SOURCE_DIR}/core/)
file(GLOB shared_headers CONFIGURE_DEPENDS ${shared_headers} ${CMAKE_CURRENT_SOURCE_DIR}/plugin.h)
foreach(path ${shared_headers})
  file(SHA1 ${path} hash)
  string(APPEND interface ${hash})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
endforeach()
string(SHA1 interface ${interface})
string(SUBSTRING ${interface} 0 8 interface)
add_library(plait_plugin INTERFACE)
target_link_libraries(plait_plugin INTERFACE plait_core)
target_compile_definitions(plait_plugin INTERFACE
                           PLAIT_PLUGIN_VERSION="${PROJECT_VERSION}+${interface}")

# Asking for 3.3 here would turn Eigen 5 away. cmake/requirements.cmake checks the version.
find_package(Eigen3 REQUIRED NO_MODULE)
find_package(OpenMP REQUIRED COMPONENTS CXX)

plait_folder(kernels EXCLUDE "^cuda/")
target_link_libraries(plait_kernels PUBLIC plait_core PRIVATE Eigen3::Eigen OpenMP::OpenMP_CXX
                      ${CMAKE_DL_LIBS})
set_source_files_properties(registry.cpp PROPERTIES COMPILE_DEFINITIONS
                            $<TARGET_PROPERTY:plait_plugin,INTERFACE_COMPILE_DEFINITIONS>)
set_source_files_properties(cpu/libraries.cpp PROPERTIES
                            COMPILE_DEFINITIONS "EIGEN_DONT_PARALLELIZE;EIGEN_NO_DEBUG")
set_source_files_properties(cpu/moves.cpp PROPERTIES COMPILE_OPTIONS "-O3;-fno-math-errno")
# Only the operations written as multiply_add are fused, so a row's end rounds like its middle.
set_source_files_properties(cpu/variants/avx512.cpp cpu/variants/avx2.cpp cpu/variants/portable.cpp
                            PROPERTIES COMPILE_OPTIONS "-ffp-contract=off;-fno-math-errno")
# Fresh weights and sampling have the same bits on every device.
set_source_files_properties(reference/reference.cpp PROPERTIES COMPILE_OPTIONS -ffp-contract=off)

if(PLAIT_CUDA)
  add_subdirectory(cuda)
endif()
