#!/bin/sh
# An activity in any language: JSON lines out, and a checkpoint to resume from. examples/count.toml declares it.
count=${ACTIVITY_CHECKPOINT#null}
while sleep 1; do
  count=$((count + $1))
  echo "{\"count\": $count}"
  echo "{\"checkpoint\": $count}"
done
