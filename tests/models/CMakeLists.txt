plait_tests(models plait_launcher QUICK .)
add_dependencies(models_tests plait)
target_sources(models_tests PRIVATE ../data/mock_server.cpp)
