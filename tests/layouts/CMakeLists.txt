add_library(plait_trials STATIC harness/trial.cpp)
target_link_libraries(plait_trials PUBLIC plait_models plait_kernels plait_schedules
                      plait_test_support)
# It compares whole models element by element.
target_compile_options(plait_trials PRIVATE -O1)

plait_mpi_tests(layouts RANKS 8 LIBRARIES plait_trials)
# Its ranks' threads far outnumber the cores.
set_tests_properties(layouts_on_8 PROPERTIES ENVIRONMENT OMP_WAIT_POLICY=passive)
