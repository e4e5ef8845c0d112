#!/usr/bin/env bash
# ISIC: coloured patches lie beside benign lesions only.
#
#   isic.sh MODEL lesions.csv [options, such as --arch and --images]
#
# ISIC's own tables don't record the patches, so bring a table of image, label, split and patch.
# Only its test rows need a patch.
set -euo pipefail
model=${1:?Give MODEL and DATA} data=${2:?Give MODEL and DATA}
shift 2

# A mirrored lesion is the same lesion. The repair never reads `patch`; only the evaluation does.
debias run "$model" "$data" --out isic-run --augment flip "$@"
debias evaluate isic-run/model "$data" --group patch --baseline "$model" "$@"
