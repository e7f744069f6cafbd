#!/bin/bash
# The user's part of wheel_test.sh, which runs it in their home folder.
# shellcheck disable=SC2016  # The backticks are Markdown's.
set -euxo pipefail

((EUID != 0))
if command -v mpirun; then exit 1; fi
prefix=$HOME/environment
manual=$prefix/share/doc/plait
python3 -m venv "$prefix"
PATH=$prefix/bin:$PATH
pip install --quiet --disable-pip-version-check --no-index --find-links wheels plait

# All but the system's own libraries come from the environment.
ldd "$prefix"/{bin/plait,lib/libplait.so,lib/plait/plait-parquet.so} | grep ' => ' >libraries
if grep -vE "=> $prefix/|lib(c|m|dl|rt|pthread|resolv|util|mvec|gcc_s|stdc\+\+)\.so" libraries; then
  exit 1
fi

ln -s "$prefix/share/plait/configs" .
sed -n '/^    pip install/,/^$/s/^    plait /plait /p' "$manual/README.md" >first_job.sh
bash -ex first_job.sh >first_job.log
grep -F 'on 8 ranks' first_job.log
(($(wc -l <runs/first/metrics.jsonl) == 100))

mkdir pairs
cp pairs.parquet pairs/train-00000-of-00001.parquet
cp pairs.parquet pairs/validation-00000-of-00001.parquet
plait train model.pretrained=runs/first data.train=pairs lora.rank=4 train.steps=2 output=runs/pairs
grep -F val_loss runs/pairs/metrics.jsonl

sed -n '/^```sh$/,/^```$/{/^```/!p}' "$manual/docs/tutorial.md" >tutorial.sh
bash -ex tutorial.sh >tutorial.log
sed -n '/^Try next/,$p' tutorial.log | grep -F 'In short:'
test -s cook-model/model.safetensors

sed -n '/^```python$/,/^```$/{/^```/!p}' "$manual/docs/python.md" >page.py
python page.py >page.log
grep -F '0.003: ' page.log

cp -r "$prefix/share/plait/examples/own-model" .
cmake -S own-model -B own-model/build >/dev/null
cmake --build own-model/build
own-model/build/palm launch -n 2 train own-model/palm.yaml train.steps=2
