plait_tests(parallel plait_parallel QUICK .)
