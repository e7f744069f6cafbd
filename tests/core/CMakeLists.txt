plait_tests(core plait_core QUICK .)
