plait_tests(tokens plait_data QUICK .)
add_dependencies(tokens_tests plait)
