#!/usr/bin/env bash
# CelebA: few blond faces are male. Not run on the real data by this project.
#
#   celeba.sh MODEL celeba [options for the model, such as --arch]
set -euo pipefail
model=${1:?Give MODEL and DATA} data=${2:?Give MODEL and DATA}
shift 2

# The class is a colour, at the edge of the picture, and every kind of mixing would change it.
debias run "$model" "$data" --label-column Blond_Hair --out celeba-run \
  --method adjust --augment flip "$@"
debias evaluate celeba-run/model "$data" --label-column Blond_Hair --group Male \
  --baseline "$model" "$@"
