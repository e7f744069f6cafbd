plait_tests(oracle plait_data)
add_dependencies(oracle_tests plait)
