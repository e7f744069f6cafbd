find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)
plait_test(python_module QUICK
  COMMAND env PLAIT_PROGRAM=$<TARGET_FILE:plait> PYTHONPATH=${PROJECT_SOURCE_DIR}/python
          ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/module_test.py --buffer)
plait_test(data_sets
  COMMAND env PLAIT_PROGRAM=$<TARGET_FILE:plait> PYTHONPATH=${PROJECT_SOURCE_DIR}/python
          ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/data_sets_test.py --buffer)
