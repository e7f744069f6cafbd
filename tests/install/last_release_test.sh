#!/bin/bash
# Programs that were written against the last release build with this one, and its tutorial works.
# They come from Git's history, and without that the test is skipped.
# Usage: last_release_test.sh BUILD_FOLDER
set -euo pipefail

release=879a796
tests=$(realpath "$(dirname "$0")")
git -C "$tests" cat-file -e "$release^{commit}" || exit 77
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
git -C "$tests/../.." archive $release examples docs/own-model.md | tar -x -C "$scratch"
export HOME=$scratch OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
cmake --install "$1" --prefix "$HOME/.local" --component main >/dev/null

set -x
cd "$scratch/examples/own-model"
"$tests/follow_tutorial.sh" "$scratch/docs/own-model.md"
for example in llama-variation roberta; do
  cmake -S "../$example" -B "../$example/build" -DCMAKE_PREFIX_PATH="$HOME/.local"
  cmake --build "../$example/build"
done
