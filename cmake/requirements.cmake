# The oldest compilers and libraries that Plait builds with. Checking them first gives one plain
# message, where the compiler would give pages. A library that is missing is reported by the folder
# that needs it.

set(too_old "")

# Notes NAME if its VERSION is known, and is below OLDEST.
function(plait_require name version oldest)
  if(version AND version VERSION_LESS oldest)
    set(too_old "${too_old}  ${name} ${version} is too old: Plait needs ${oldest} or later.\n"
        PARENT_SCOPE)
  endif()
endfunction()

macro(plait_require_package name oldest)
  find_package(${name} QUIET NO_MODULE)
  plait_require(${name} "${${name}_VERSION}" ${oldest})
endmacro()

macro(plait_require_module name oldest)
  if(PKG_CONFIG_FOUND)
    execute_process(COMMAND ${PKG_CONFIG_EXECUTABLE} --modversion ${name} OUTPUT_VARIABLE version
                    OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
    plait_require(${name} "${version}" ${oldest})
  endif()
endmacro()

if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  plait_require(GCC ${CMAKE_CXX_COMPILER_VERSION} 12)
elseif(CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  plait_require(Clang ${CMAKE_CXX_COMPILER_VERSION} 16)
endif()

plait_require_package(fmt 8.0)
plait_require_package(Eigen3 3.3)
plait_require_package(nlohmann_json 3.8)
plait_require_package(CLI11 2.0)
plait_require_package(yaml-cpp 0.6)

find_package(PkgConfig QUIET)
plait_require_module(libcurl 7.62)
plait_require_module(libpcre2-8 10.30)
plait_require_module(libutf8proc 2.2)
plait_require_module(libxxhash 0.8)
plait_require_module(libzip 1.0)
plait_require_module(libzstd 1.4)

if(too_old)
  message(FATAL_ERROR "${too_old}"
    "Install newer ones, and remove ${PROJECT_BINARY_DIR}, which remembers these. Then name a "
    "compiler as in `CXX=g++-12 scripts/setup`, or a folder of libraries as in "
    "`CMAKE_PREFIX_PATH=FOLDER scripts/setup`. docs/install.md lists the versions.")
endif()
