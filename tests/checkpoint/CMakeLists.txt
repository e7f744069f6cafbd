add_executable(resave jobs/resave.cpp)
target_link_libraries(resave PRIVATE plait_launcher)
add_executable(plait_on_faulty_disk jobs/faulty_disk.cpp)
target_link_libraries(plait_on_faulty_disk PRIVATE plait_launcher)

plait_tests(checkpoint plait_launcher
            QUICK "^(Format|Damage|Resume.ACheckpointOfEach|Resume.EveryLayout)")
add_dependencies(checkpoint_tests plait plait_deferred resave plait_on_faulty_disk)
target_compile_definitions(checkpoint_tests PRIVATE RESAVE="$<TARGET_FILE:resave>"
                           FAULTY_DISK="$<TARGET_FILE:plait_on_faulty_disk>"
                           PLUGINS="$<TARGET_FILE_DIR:plait_deferred>")
