find_package(fmt REQUIRED)
find_package(Iconv REQUIRED)
find_package(Threads REQUIRED)

plait_folder(core)
target_link_libraries(plait_core PUBLIC fmt::fmt PRIVATE Iconv::Iconv Threads::Threads ${CMAKE_DL_LIBS})

# Fresh weights must have the same bits on every CPU, so no operations may be fused.
set_source_files_properties(fresh_weights.cpp PROPERTIES
                            COMPILE_OPTIONS "-O3;-ffp-contract=off;-fno-math-errno")
