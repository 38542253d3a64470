#!/bin/sh
# An agent fixes a failing test in a copy of repo/, under one task. Run it after `fence up --detach`,
# with pytest on the PATH. The agent is agent.monty, an ordinary program; with --model it is the
# model that `fence up` was given.
set -eu

here=$(dirname "$0") work=$(mktemp -d) name="shop-$$"
trap 'rm -r "$work"; fence remove "$name"' EXIT
cp -R "$here/repo" "$work/repo"
echo 'PAYMENT_KEY=not-for-the-agent' > "$work/repo/.env"

fence new folder "$name" "$work/repo" --job-sees src --job-sees tests \
  --job test='PYTHONPATH=src PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 pytest -q -p no:cacheprovider'
fence task open fix-prices
fence lend "$name" --rules "$here/agent.rules" --to agent > "$work/key"

if [ "${1-}" = --model ]; then
  fence chat --thing "repo=@$work/key" 'A test fails. Fix the code, and run the job named test.'
else
  { echo "FOLDER = '$work/repo'"; cat "$here/agent.monty"; } | fence run --thing "repo=@$work/key" -
fi

fence task close fix-prices
echo
fence receipt "@$work/key"
