# Sourced by the other tools, with the extras they need as $1. Makes .venv if it is missing or
# older than pyproject.toml, and sets $root and $venv.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=${FENCE_VENV:-$root/.venv}

if [ ! -x "$venv/bin/python" ]; then
  for python in ${PYTHON:-python3 python3.13 python3.12 python3.11} ""; do
    if [ -z "$python" ]; then
      echo "Good Fences needs Python 3.11, 3.12 or 3.13; set PYTHON to one." >&2
      exit 1
    fi
    "$python" -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 14))' 2>/dev/null && break
  done
  "$python" -m venv "$venv" >&2 || { rm -f "$venv/bin/python"; exit 1; }
fi

stamp=$venv/installed-$1
if ! cmp -s "$root/pyproject.toml" "$stamp"; then
  echo "Installing Good Fences and its libraries into $venv" >&2
  "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --editable "$root[$1]" >&2
  cp "$root/pyproject.toml" "$stamp"
fi

# pip compiles what it installs, but not a source tree that it only links to. Where Python is told
# to write no bytecode, every command and vat would otherwise compile its modules afresh.
"$venv/bin/python" -m compileall -q "$root/fence" "$root/harness" "$root/vats" "$root/schema" >&2 || true
