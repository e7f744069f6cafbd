#!/bin/bash
# Follows the tutorial on a model of one's own to the letter, in a copy of its example's folder.
# Usage: follow_tutorial.sh OWN-MODEL.MD
set -euo pipefail

# Shell blocks are run, and YAML blocks are added to the config.
# shellcheck disable=SC2016  # The backticks are Markdown's.
sed -n -e '/^```sh$/,/^```$/{/^```/!p}' \
  -e '/^```yaml$/,/^```$/{s/^```yaml$/cat >>palm.yaml <<END/;s/^```$/END/;p}' "$1" >tutorial.sh
(($(grep -c parity tutorial.sh) == 5))
bash -ex tutorial.sh
