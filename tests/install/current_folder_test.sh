#!/bin/bash
# Nothing that was built may load a library or a plug-in from the current folder.
# Usage: current_folder_test.sh BUILD_FOLDER
set -euo pipefail
source "$(dirname "$0")/../../scripts/lib/common.sh"

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset LD_LIBRARY_PATH

for file in "$1"/plait "$1"/libplait*.so; do
  path=$(patchelf --print-rpath "$file")
  # An empty entry means the current folder. A stub of the driver would hide the real one.
  if [[ $path ]] && tr : '\n' <<<"$path" | grep -E '^([^/$]|$)|/stubs$'; then
    die "$file looks for libraries in '$path'."
  fi
done

# The loader gives up at a file that is no library, so it must never come to these.
touch libc.so.6 libstdc++.so.6 libcuda.so.1 libplait_cuda.so libplait_planted.so
LD_DEBUG=libs LD_DEBUG_OUTPUT=$work/loads PLAIT_PLUGIN_PATH=: "$1/plait" devices >listed
grep -q '^cpu: ' listed || die "The program did not list its devices."
if grep planted listed || grep -hE "trying file=([^/]|$work)" loads.*; then
  die "The program looked in the current folder."
fi
