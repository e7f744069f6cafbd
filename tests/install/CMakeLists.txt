# A sanitized library cannot be linked by an ordinary program.
if(NOT PLAIT_SANITIZE)
  plait_test(install QUICK COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/install_test.sh ${PROJECT_BINARY_DIR})
  plait_test(last_release COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/last_release_test.sh ${PROJECT_BINARY_DIR})
  if(TARGET plait_cuda)
    set(plugins $<TARGET_FILE:plait_cuda>)
  endif()
  plait_test(glibc COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/glibc_test.sh ${CMAKE_C_COMPILER}
                           $<TARGET_FILE:plait> ${plugins})
  plait_test(requirements COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/requirements_test.sh
                                  ${PROJECT_SOURCE_DIR} ${CMAKE_CXX_COMPILER})
endif()
plait_test(current_folder QUICK
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/current_folder_test.sh ${PROJECT_BINARY_DIR})

# The test builds it against the installation. This gives the linter its flags.
add_executable(palm EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/examples/own-model/palm.cpp)
target_link_libraries(palm PRIVATE Plait::plait)
