#!/usr/bin/env bash
# Waterbirds: the background gives the bird away.
#
#   waterbirds.sh MODEL waterbird_complete95_forest2water2 [options for the model, such as --arch]
set -euo pipefail
model=${1:?Give MODEL and DATA} data=${2:?Give MODEL and DATA}
shift 2

# A mirrored bird is the same bird. The repair never reads `place`; only the evaluation does.
debias run "$model" "$data" --out waterbirds-run --augment flip "$@"
debias evaluate waterbirds-run/model "$data" --group place --baseline "$model" "$@"
