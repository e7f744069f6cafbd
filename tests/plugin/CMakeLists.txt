add_library(deferred_device STATIC deferred/device.cpp deferred/memory.cpp deferred/streams.cpp)
target_link_libraries(deferred_device PUBLIC plait_kernels)

add_library(plait_deferred MODULE deferred/plugin.cpp)
target_link_libraries(plait_deferred PRIVATE plait_plugin deferred_device)

plait_mpi_tests(plugin RANKS 8 LIBRARIES deferred_device plait_trials QUICK "^Deferred(Streams|Memory)")
