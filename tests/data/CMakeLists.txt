plait_tests(data plait_data)
find_package(ZLIB REQUIRED)
target_link_libraries(data_tests PRIVATE PkgConfig::zstd ZLIB::ZLIB)
