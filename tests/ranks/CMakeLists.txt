plait_mpi_tests(transfer RANKS 1 2 5 SOURCES jobs/transfer_test.cpp QUICK ^AllReduce)

add_executable(faulty_job jobs/faulty_job.cpp)
target_link_libraries(faulty_job PRIVATE plait_parallel)

plait_tests(ranks plait_parallel QUICK "^(Threads|Ending.AStatus)")
add_dependencies(ranks_tests faulty_job)
target_compile_definitions(ranks_tests PRIVATE FAULTY_JOB="$<TARGET_FILE:faulty_job>")
