add_library(plait_trials STATIC harness/trial.cpp)
target_link_libraries(plait_trials PUBLIC plait_models plait_kernels plait_schedules
                      plait_test_support)
# It compares whole models element by element.
target_compile_options(plait_trials PRIVATE -O1)

# Their ranks' threads far outnumber the cores.
set(passive ENVIRONMENT OMP_WAIT_POLICY=passive)
plait_mpi_tests(layouts RANKS 8 LIBRARIES plait_trials ${passive}
                QUICK "^(Layouts.ZeroStages|Exact.TheHashSees|Experts.GradientsAre|TheCheck)")
plait_mpi_tests(five_axes RANKS 16 SOURCES five_axes/five_axes_test.cpp draws.cpp
                LIBRARIES plait_trials ${passive})
