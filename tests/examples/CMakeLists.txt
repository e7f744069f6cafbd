# The examples that need no Python, network or cluster, scaled down. tests/install has own-model.
plait_test(example_dropout_seeds QUICK
           COMMAND ${PROJECT_SOURCE_DIR}/examples/dropout-seeds/run model.hidden=32 model.window=16
                   data.train=${PROJECT_SOURCE_DIR}/LICENSE data.seq_len=32 train.steps=10
                   optimizer.lr=3e-3)
set_tests_properties(example_dropout_seeds PROPERTIES ENVIRONMENT PLAIT_BUILD=${PROJECT_BINARY_DIR}
                     PASS_REGULAR_EXPRESSION "global\n.*\nMATCH.*per_rank\n.*shared\n.*\nMISMATCH")
