# Sourced by the other scripts. `prepare [EXTRAS]` leaves this checkout installed in .venv.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=$root/.venv

# The install is a tree of links under build/, which mypy and import-linter can read as the package cse.
# Edits show through the links; a new, renamed or deleted file or a changed pyproject.toml needs a new tree.
prepare() {
  local extras=${1:+[$1]} stamp=$venv/installed${1:+-$1} state
  state=$(
    cd "$root"
    { pwd; cat pyproject.toml; find api compiler dsl errors runtime -type f ! -name '*.pyc' | sort; } | cksum
  )
  if [[ -f $stamp && $(<"$stamp") == "$state" ]] && compgen -G "$root/build/__editable__*" >/dev/null; then
    return
  fi
  echo "installing cse into $venv" >&2
  [[ -x $venv/bin/python ]] || "${PYTHON:-python3}" -m venv "$venv"
  rm -f "$venv"/installed*
  "$venv/bin/python" -m pip install --quiet --disable-pip-version-check \
    --config-settings editable_mode=strict --editable "$root$extras" >&2
  echo "$state" | tee "$venv/installed" >"$stamp"
}
