# A sanitized library cannot be linked by an ordinary program.
if(NOT PLAIT_SANITIZE)
  add_test(NAME install COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/install_test.sh ${PROJECT_BINARY_DIR})
  if(TARGET plait_cuda)
    set(plugins $<TARGET_FILE:plait_cuda>)
  endif()
  add_test(NAME glibc COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/glibc_test.sh ${CMAKE_C_COMPILER}
                              $<TARGET_FILE:plait> ${plugins})
  add_test(NAME requirements COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/requirements_test.sh
                                     ${PROJECT_SOURCE_DIR} ${CMAKE_CXX_COMPILER})
endif()
add_test(NAME current_folder
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/current_folder_test.sh ${PROJECT_BINARY_DIR})

# The test builds these against the installation. This gives the linter their flags.
add_executable(released_palm EXCLUDE_FROM_ALL released/palm.cpp)
target_link_libraries(released_palm PRIVATE Plait::plait)
add_executable(palm EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/examples/own-model/palm.cpp)
target_link_libraries(palm PRIVATE Plait::plait)
