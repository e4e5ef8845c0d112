#!/usr/bin/env bash
# Repair a checkpoint, and keep the result in accepted/ only if it passes the gates on the test split.
#
#   repair_and_gate.sh MODEL DATA [GROUP] [options for debias run]
#
# DATA is a table, or class folders under train/ and test/. The gates always cover each class and the
# overall accuracy. They also cover the worst group if GROUP names a column of the table, or if the
# variable SHORTCUT describes the groups in words, such as "on land,on water".
#
# If the variable REVIEW names a review file, the repair follows it, and one more gate checks on
# edited examples that its shortcuts are gone. To make that file, run debias audit with --out, and
# save a review from audit.html. Set MAX_FLIP_RATE to none for a shortcut that no edit can change,
# and the worst of the review's groups is gated instead.
#
# Put options that every command needs, such as arch and image-size, in a TOML file, and name it in
# the variable CONFIG.
#
# The script exits 0 if the model was kept, 3 if a gate failed, 4 if the test split is too small to
# tell, and 2 on bad input.
set -euo pipefail

if (($# < 2)); then
  echo "Usage: $0 MODEL DATA [GROUP] [options for debias run]" >&2
  exit 2
fi
model=$1 data=$2 group=
shift 2
if (($#)) && [[ $1 != -* ]]; then
  group=$1
  shift
fi

config=${CONFIG:-/dev/null}
scoring=(--config "$config" --split test)
gates=(--max-group-drop "${MAX_GROUP_DROP:-0.1}" --max-accuracy-drop "${MAX_ACCURACY_DROP:-0.03}")
if [[ $group ]]; then
  scoring+=(--group "$group")
elif [[ ${SHORTCUT:-} ]]; then
  scoring+=(--shortcut "$SHORTCUT")
fi
if [[ $group || ${SHORTCUT:-} ]]; then
  gates+=(--min-worst-group "${MIN_WORST_GROUP:-0.7}")
fi

if [[ ${REVIEW:-} ]]; then
  # This audit's page shows any finding that the review lacks, and the repair reuses its work.
  set -- --review "$REVIEW" "$@"
  debias audit "$model" "$data" --out run --config "$config" --review "$REVIEW"
fi
debias run "$model" "$data" --out run --no-report --config "$config" "$@"
debias report run --data "$data" "${scoring[@]}"

# A gate that doesn't pass still writes these files, and then ends the script.
debias evaluate run/model "$data" --baseline "$model" "${scoring[@]}" "${gates[@]}" \
  --markdown evaluation.md --junit evaluation.xml

if [[ ${REVIEW:-} ]]; then
  gate=(--max-flip-rate "${MAX_FLIP_RATE:-0.2}")
  if [[ ${MAX_FLIP_RATE:-} == none ]]; then
    gate=(--min-worst-group "${MIN_WORST_GROUP:-0.7}")
  fi
  debias evaluate run/model "$data" --baseline "$model" --config "$config" --split test \
    --review "$REVIEW" "${gate[@]}" --markdown shortcuts.md --junit shortcuts.xml --html shortcuts.html
fi

mkdir -p accepted
cp run/model/* accepted/
echo "The model passed, and is in accepted/."
