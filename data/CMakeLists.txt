find_package(CURL REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(OpenSSL 1.1 REQUIRED COMPONENTS Crypto)
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)
pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET GLOBAL libxxhash)
pkg_check_modules(zip REQUIRED IMPORTED_TARGET GLOBAL libzip)
pkg_check_modules(zstd REQUIRED IMPORTED_TARGET GLOBAL libzstd)

plait_folder(data EXCLUDE "^parquet/")
target_link_libraries(plait_data
  PUBLIC plait_core nlohmann_json::nlohmann_json PkgConfig::xxhash PkgConfig::zip Threads::Threads
  PRIVATE CURL::libcurl OpenSSL::Crypto PkgConfig::pcre2 PkgConfig::utf8proc PkgConfig::zstd ZLIB::ZLIB
          ${CMAKE_DL_LIBS})

if(NOT PLAIT_FUZZ)
  add_subdirectory(parquet)
endif()

# The built-in corpus. The assembler embeds it, so an edit to its text recompiles one small file.
file(GLOB_RECURSE corpus_files CONFIGURE_DEPENDS
     ${PROJECT_SOURCE_DIR}/core/*.h ${PROJECT_SOURCE_DIR}/core/*.cpp
     ${PROJECT_SOURCE_DIR}/data/*.h ${PROJECT_SOURCE_DIR}/data/*.cpp ${PROJECT_SOURCE_DIR}/docs/*.md)
file(GLOB readme CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/README.md)
set(corpus ${CMAKE_CURRENT_BINARY_DIR}/corpus.txt)
add_custom_command(OUTPUT ${corpus} DEPENDS ${readme} ${corpus_files}
                   COMMAND ${CMAKE_COMMAND} -E cat ${readme} ${corpus_files} > ${corpus} VERBATIM)
set_source_files_properties(dataset/built_in_corpus.cpp PROPERTIES
                            OBJECT_DEPENDS ${corpus} COMPILE_DEFINITIONS "PLAIT_CORPUS=\"${corpus}\"")
