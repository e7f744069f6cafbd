# A sanitized library cannot be linked by an ordinary program.
if(NOT PLAIT_SANITIZE)
  add_test(NAME install COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/install_test.sh ${PROJECT_BINARY_DIR})
endif()
add_test(NAME current_folder
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/current_folder_test.sh ${PROJECT_BINARY_DIR})

# The test builds the example against the installation. This gives the linter its flags.
add_executable(palm EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/examples/own-model/palm.cpp)
target_link_libraries(palm PRIVATE Plait::plait)
