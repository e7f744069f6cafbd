plait_tests(launcher plait_launcher
            QUICK "^(CommandLine|Config|Manual|Console|RunFolder|Metrics|Tokenize|Chat)")
add_dependencies(launcher_tests plait)
