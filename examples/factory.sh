#!/bin/sh
# Capabilities as arguments: a tenant passes a lent, narrowed Cutter to a lent MowerFactory.
# The new mower has no loan of the yard, and yet it cuts only what the first loan allows, and stops
# cutting when that is revoked. Run it after `fence up --detach`.
set -eu

fence new factory "works-$$"
strip=$(mktemp) works=$(mktemp)
trap 'rm "$strip" "$works"; fence remove "works-$$"' EXIT
fence lend yard --rule 'allow(cutter, "Cutter.*")' --rule 'arg(y, min=17, max=20)' > "$strip"
fence lend "works-$$" --rule 'max_calls(1, on=[make])' > "$works"

fence run --thing "yard=@$strip" --thing "factory=@$works" "$(dirname "$0")/factory.monty" |
  while read -r line; do
    echo "$line"
    if [ "$line" = "Mowing along it." ]; then fence revoke "@$strip"; fi
  done
