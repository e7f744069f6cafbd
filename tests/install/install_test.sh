#!/bin/bash
# Installs a build, trains with it, and follows the installed tutorial to the letter.
# Usage: install_test.sh BUILD_FOLDER
set -euo pipefail

tests=$(realpath "$(dirname "$0")")
parquet=$tests/../data/fixtures/pairs.parquet
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export HOME=$scratch OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
prefix=$HOME/.local
cmake --install "$1" --prefix "$prefix" --component main >/dev/null
cp -r "$prefix/share/plait/examples/own-model" "$scratch"
cd "$scratch/own-model"

set -x
mpirun --oversubscribe -n 8 "$prefix/bin/plait" train "$prefix/share/plait/configs/gpt-3d.yaml" \
  train.steps=2 output=run
(($(wc -l <run/metrics.jsonl) == 2))

# Parquet is read with the installation's own plug-in and libraries.
ldd "$prefix/lib/plait/plait-parquet.so" >libraries
if grep -E 'not found|/pyarrow/' libraries; then exit 1; fi
"$prefix/bin/plait" preview "data.train=$parquet" | grep -F 'a⟦b'

cp palm.yaml original.yaml
"$tests/follow_tutorial.sh" "$prefix/share/doc/plait/docs/own-model.md"

build/palm preview "data.train=$parquet" | grep -F 'a⟦b'
mpirun --oversubscribe -n 8 build/palm parity original.yaml \
  parallel.pipeline.size=2 parallel.tensor.size=2

status=0
mpirun --oversubscribe -n 2 build/palm train original.yaml parallel.tensor.size=2 \
  'schedule=[{shard: "**.up", split: output}]' 2>error || status=$?
((status == 2))
grep -q 'blocks.0.branches.down: placement conflict' error
