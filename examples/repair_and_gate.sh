#!/usr/bin/env bash
# Repair a checkpoint, and keep the result in accepted/ only if it passes the gates on the test split.
#
#   repair_and_gate.sh MODEL DATA GROUP [options for debias run]
#
# Exits 0 if the model was kept, 3 if a gate failed, 4 if the test split is too small to tell, and 2 on
# bad input.
set -euo pipefail

if (($# < 3)); then
  echo "Usage: $0 MODEL DATA GROUP [options for debias run]" >&2
  exit 2
fi
model=$1 data=$2 group=$3
shift 3

debias run "$model" "$data" --out run --no-report "$@"
debias report run --data "$data" --group "$group"

# A gate that doesn't pass still writes these files, and then ends the script.
debias evaluate run/model "$data" --group "$group" --baseline "$model" \
  --min-worst-group "${MIN_WORST_GROUP:-0.7}" \
  --max-group-drop "${MAX_GROUP_DROP:-0.1}" \
  --max-accuracy-drop "${MAX_ACCURACY_DROP:-0.03}" \
  --markdown evaluation.md --junit evaluation.xml

mkdir -p accepted
cp run/model/* accepted/
echo "The model passed, and is in accepted/."
