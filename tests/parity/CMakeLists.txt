plait_mpi_tests(parity RANKS 8 LIBRARIES plait_launcher QUICK ^Parity.Aligns)
