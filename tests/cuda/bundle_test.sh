#!/bin/bash
# The bundle must train under its own mpirun, from another folder and with a clean environment,
# without loading any library of this machine's but glibc.
# Usage: bundle_test.sh BUILD_FOLDER
set -euo pipefail
source "$(dirname "$0")/../../scripts/lib/common.sh"

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
PLAIT_BUILD=$1 "$root/scripts/bundle" --no-build "$work/bundle.tar.gz"
(($(stat -c %s "$work/bundle.tar.gz") < 50 << 20)) || die "The bundle is over 50 MiB."
cd "$work"
tar -xzf bundle.tar.gz
mv plait-bundle moved
for library in "$1"/libplait[-_]*.so; do
  [[ -f moved/build/${library##*/} ]] || die "The bundle lacks ${library##*/}."
done

# Without AVX2, the program would use this machine's oneDNN, which is optional and not packed.
env -i PATH=/usr/bin:/bin HOME="$work" LD_DEBUG=libs LD_DEBUG_OUTPUT="$work/loads" \
  PLAIT_CPU_PRODUCTS=plait \
  moved/bin/mpirun --allow-run-as-root --oversubscribe -n 2 moved/build/plait train \
  moved/configs/gpt-3d.yaml parallel.pipeline.size=1 model.layers=1 train.steps=2 \
  data.validation=null train.device=cpu output=run
[[ $(wc -l <run/metrics.jsonl) == 2 ]] || die "The bundle did not train for two steps."
grep -q "calling init: $work/moved/.*libmpi" loads.* || die "The bundle's MPI was not loaded."
if grep -h 'calling init: ' loads.* | grep -vE "$work/moved/|/(ld-linux|lib(c|m|dl|rt|pthread|resolv|mvec)\.so|libnss_)"; then
  die "The bundle loaded the libraries above from outside."
fi

# With no GPU in sight, the tests skip. That must not count as passing.
if env -i PATH=/usr/bin:/bin CUDA_VISIBLE_DEVICES= moved/scripts/gpu-check report '^kernels'; then
  die "gpu-check passed without a GPU."
fi
grep -q '^0 of 2 steps passed' report || die "gpu-check did not go on after a failure."
