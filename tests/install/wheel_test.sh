#!/bin/bash
# Installs a wheel as a user without root and with no MPI on the path. That user then runs the
# README's first job, the tutorial, the Python page, and a model of their own.
# The tutorial downloads a model from the Hugging Face hub.
# Usage: wheel_test.sh WHEEL
set -euo pipefail
source "$(dirname "$0")/../../scripts/lib/common.sh"

install_packages python3 python3-venv util-linux
home=$(mktemp -d)
trap 'rm -rf "$home"' EXIT
"$cache/wheel-venv/bin/pip" download --quiet --disable-pip-version-check --dest "$home/wheels" "$1"
cp "$root"/tests/{install/as_new_user.sh,data/fixtures/pairs.parquet} "$home"

mkdir "$home/tools"
find /usr/bin/ -mindepth 1 -regextype egrep -not -regex '.*/(o?mpi|orte|prte|opal|osh).*' \
  -exec ln -s -t "$home/tools" {} +
as_user=()
if ((EUID == 0)); then
  chown -hR nobody "$home"
  as_user=("$(command -v setpriv)" --reuid nobody --regid nogroup --clear-groups)
fi
cd "$home"
env -u XDG_CACHE_HOME -u HF_HOME -u HF_HUB_CACHE -u LD_LIBRARY_PATH -u PYTHONPATH -u PLAIT_PROGRAM \
  HOME="$home" PATH="$home/tools" "${as_user[@]}" bash as_new_user.sh
