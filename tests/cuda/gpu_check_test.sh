#!/bin/bash
# scripts/gpu-check must keep to its budget, pass on the mock plug-in, and fail on a fall-back.
# Usage: gpu_check_test.sh BUILD_FOLDER COMMAND..., where COMMAND starts a program with the mock.
set -euo pipefail
source "$(dirname "$0")/../../scripts/lib/common.sh"

with_mock=("${@:2}")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
# A copy of the script, with a model that is small enough for the emulator, on a host with one GPU.
mkdir -p scripts/lib bin
cp "$root/scripts/gpu-check" scripts
cp "$root/scripts/lib/common.sh" scripts/lib
ln -s "$1" build
cat >scripts/lib/gpu-check.yaml <<'END'
model: {layers: 2, hidden: 32, heads: 4, dropout: 0.1}
data: {seq_len: 8}
train: {steps: 3, global_batch: 4, threads: 1}
END
stand_in() { printf '#!/bin/sh\n%s\n' "$2" >"bin/$1" && chmod +x "bin/$1"; }
stand_in nvidia-smi 'echo "GPU 0: mock"'
export PATH=$work/bin:$PATH PLAIT_MOCK_GPUS=1
unset CUDA_VISIBLE_DEVICES PLAIT_CHECK_SECONDS

# check STATUS PATTERN runs those steps, and must exit with that status.
check() {
  local status=0
  "${with_mock[@]}" scripts/gpu-check report "$2" || status=$?
  ((status == $1)) || die "$(cat report)"$'\n'"The steps '$2' exited with $status, not $1."
}
expect() { grep -qE "$1" report || die "$(cat report)"$'\n'"The report lacks '$1'."; }

scripts/gpu-check --list | tee list
read -r asked budget < <(sed -nE 's/.*ask for ([0-9]+) s, and have ([0-9]+) s.*/\1 \2/p' list)
((asked <= budget && budget < 600)) || die "The steps ask for $asked s of $budget."
for seconds in "$budget" 100; do
  sum=$(PLAIT_CHECK_SECONDS=$seconds scripts/gpu-check --list | awk '$2 == "s" { n += $1 } END { print n }')
  ((sum == seconds)) || die "The limits add up to $sum s, not $seconds."
done
[[ $(tail -n 2 list) == *"NCCL on one card"* ]] || die "NCCL on one card must come last."
grep -q Hopper list || die "Hopper's steps are left out on a chip that gave no version."
for chip in 8.9 9.0 10.0; do
  stand_in nvidia-smi "echo $chip"
  [[ $(scripts/gpu-check --list) == *Hopper* ]] && listed=yes || listed=no
  [[ $listed == yes && $chip == 9.0 || $listed == no && $chip != 9.0 ]] ||
    die "Are Hopper's steps listed on $chip? $listed."
done
stand_in nvidia-smi 'echo "GPU 0: mock"'

check 0 "^devices|not deterministic|repeats: cuDNN|layout: pipeline|NCCL on one card"
expect '^6 of 6 steps passed'
expect 'Fall-back: .*ranks share a GPU'

PLAIT_MOCK_MISSING=cudnn check 1 'bf16 without dropout'
expect '^FALL-BACK +against the CPU'
# With two GPUs, two ranks have no reason to stage their transfers.
CUDA_VISIBLE_DEVICES=0,1 check 1 '^transfers'
expect '^FALL-BACK +transfers'

# A filter that matches no test has checked nothing.
# shellcheck disable=SC2016  # The stand-in expands it.
stand_in compute-sanitizer 'shift 6; exec "$1" --gtest_filter=NoSuchTest'
check 1 racecheck
expect '^FAILED +compute-sanitizer racecheck'
expect 'PASSED  . 0 tests'

# A step that hangs is ended, and the next one is still tried.
stand_in compute-sanitizer 'exec sleep 1000'
PLAIT_CHECK_SECONDS=12 check 1 'racecheck|NCCL on one card: transfers'
expect '^(TIMEOUT|not run) +compute-sanitizer racecheck'
expect 'NCCL on one card: transfers'

# On one card, NCCL that does not connect is no verdict on Plait. A later failure is one.
stand_in mpirun 'echo "NCCL failed in connecting the GPUs"; exit 1'
check 0 '^machine|NCCL on one card: transfers'
expect '^no answer +NCCL on one card'
stand_in mpirun 'echo "NCCL failed in all-reduce"; exit 1'
check 1 '^machine|NCCL on one card: transfers'
expect '^FAILED +NCCL on one card'
