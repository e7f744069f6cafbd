plait_tests(tokens plait_data)
add_dependencies(tokens_tests plait)
