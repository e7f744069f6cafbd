# The hub's tests wait for retries.
plait_tests(data plait_data QUICK "^[^H]")
find_package(ZLIB REQUIRED)
target_link_libraries(data_tests PRIVATE PkgConfig::zstd ZLIB::ZLIB)
if(TARGET plait-parquet)
  # A program finds its plug-ins beside itself.
  add_dependencies(data_tests plait-parquet)
  file(CREATE_LINK ${PROJECT_BINARY_DIR}/plait-parquet.so ${CMAKE_CURRENT_BINARY_DIR}/plait-parquet.so SYMBOLIC)
endif()
