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

plait_folder(data)
target_link_libraries(plait_data
  PUBLIC plait_core nlohmann_json::nlohmann_json PkgConfig::xxhash PkgConfig::zip Threads::Threads
  PRIVATE CURL::libcurl OpenSSL::Crypto PkgConfig::pcre2 PkgConfig::utf8proc PkgConfig::zstd ZLIB::ZLIB)

# Parquet, where Apache Arrow is installed. The pyarrow wheel has only versioned library names.
set(PLAIT_ARROW "" CACHE PATH "A prefix with Apache Arrow and its Parquet library, or pyarrow's folder")
find_path(ARROW_HEADERS parquet/arrow/reader.h HINTS ${PLAIT_ARROW}/include)
foreach(name arrow parquet)
  file(GLOB versioned RELATIVE ${PLAIT_ARROW}/ ${PLAIT_ARROW}/lib${name}.so.*)
  find_library(ARROW_${name} NAMES ${versioned} ${name} HINTS ${PLAIT_ARROW} ${PLAIT_ARROW}/lib)
endforeach()
if(ARROW_HEADERS AND ARROW_arrow AND ARROW_parquet)
  # For this file alone, since a prefix may have other versions of the system's headers.
  set_source_files_properties(dataset/parquet_records.cpp PROPERTIES
                              COMPILE_DEFINITIONS PLAIT_PARQUET COMPILE_OPTIONS -idirafter${ARROW_HEADERS})
  target_link_libraries(plait_data PRIVATE ${ARROW_parquet} ${ARROW_arrow})
elseif(PLAIT_ARROW)
  message(FATAL_ERROR "PLAIT_ARROW is ${PLAIT_ARROW}, which lacks Arrow's or Parquet's headers or library.")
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
