#!/bin/bash
# Configures the project with stand-ins for an old compiler and old libraries, and for Eigen 5.
# Usage: requirements_test.sh SOURCE_FOLDER C++_COMPILER
set -euo pipefail

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# package NAME VERSION TARGET makes a CMake package. Like Eigen 5, it fits no request for an older one.
package() {
  mkdir -p "$scratch/$1"
  printf 'if(NOT TARGET %s)\nadd_library(%s INTERFACE IMPORTED)\nendif()\n' "$3" "$3" \
    >"$scratch/$1/$1Config.cmake"
  echo "set(PACKAGE_VERSION $2)" >"$scratch/$1/$1ConfigVersion.cmake"
}

configure() {
  cmake -S "$source" -B "$scratch/$1" -DPLAIT_TESTS=OFF -DPLAIT_CUDA=OFF "${@:2}"
}

source=$1
package fmt 7.1.3 fmt::fmt
printf 'Name: libcurl\nDescription: old\nVersion: 7.61.1\n' >"$scratch/libcurl.pc"
old_compiler="$2 -w -U__GNUC__ -D__GNUC__=9 -U__clang_major__ -D__clang_major__=9"
if CXX=$old_compiler PKG_CONFIG_PATH=$scratch configure old -Dfmt_DIR="$scratch/fmt" &>"$scratch/said"; then
  echo "Old versions were accepted."
  exit 1
fi
cat "$scratch/said"
grep -qE '(GCC|Clang) 9[.0-9]* is too old: Plait needs' "$scratch/said"
grep -q 'fmt 7.1.3 is too old' "$scratch/said"
grep -q 'libcurl 7.61.1 is too old' "$scratch/said"

package Eigen3 5.0.0 Eigen3::Eigen
CXX=$2 configure new -DEigen3_DIR="$scratch/Eigen3"
grep -q "^Eigen3_DIR.*=$scratch/Eigen3" "$scratch/new/CMakeCache.txt"
