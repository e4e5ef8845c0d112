#!/usr/bin/env bash
# CelebA: few blond faces are male.
#
#   celeba.sh MODEL celeba [options for the model, such as --arch]
set -euo pipefail
model=${1:?Give MODEL and DATA} data=${2:?Give MODEL and DATA}
shift 2

# The repair never reads `Male`; only the evaluation does.
debias run "$model" "$data" --label-column Blond_Hair --out celeba-run "$@"
debias evaluate celeba-run/model "$data" --label-column Blond_Hair --group Male \
  --baseline "$model" "$@"
