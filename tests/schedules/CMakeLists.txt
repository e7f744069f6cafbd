plait_tests(schedules plait_trials QUICK .)
