# Shared by the scripts: installs what is missing, saying so. Source it from the repository's root.

LIBRARY_PACKAGES=(zlib1g-dev libzstd-dev libsqlite3-dev libfmt-dev libcli11-dev libtoml11-dev)
BUILD_PACKAGES=(g++ cmake ninja-build "${LIBRARY_PACKAGES[@]}")
TEST_PACKAGES=(libgtest-dev librapidcheck-dev libsimdjson-dev ccache python3-dev python3-venv chromium chromium-driver)

fail() {
  echo "$*" >&2
  exit 2
}

install_packages() {
  if ! command -v apt-get >/dev/null; then
    echo "No apt-get here: assuming that the equivalents of these are installed: $*" >&2
    return
  fi
  local missing=() package sudo=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  echo "Installing with apt-get: ${missing[*]}" >&2
  ((EUID == 0)) || sudo=(sudo)
  "${sudo[@]}" true || fail "That needs root. environment.yml says how to build without it."
  "${sudo[@]}" apt-get update -qq >&2
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}

# install_requirements FOLDER REQUIREMENTS, for the Python in that folder
install_requirements() {
  cmp -s "$2" "$1/installed.txt" && return
  echo "Installing $2 into $1" >&2
  "$1/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile -r "$2" >&2
  cp "$2" "$1/installed.txt"
}

# install_python_packages FOLDER REQUIREMENTS, in a virtual environment
install_python_packages() {
  [[ -f $1/installed.txt ]] || python3 -m venv "$1"
  install_requirements "$@"
}

# create_environment FOLDER ARGUMENT..., from conda-forge. It is made anew if the arguments change.
create_environment() {
  [[ -f $1/created.txt && $(<"$1/created.txt") == "${*:2}" ]] && return
  command -v micromamba >/dev/null || fail "This needs micromamba: see https://mamba.readthedocs.io."
  echo "Installing into $1: ${*:2}" >&2
  rm -rf "$1"
  micromamba create --quiet --yes --override-channels --channel conda-forge --prefix "$@" >&2
  echo "${*:2}" >"$1/created.txt"
}

# build PRESET [CMAKE OPTION...]
build() {
  cmake --preset "$1" "${@:2}" --log-level=WARNING >/dev/null
  cmake --build --preset "$1" --parallel "$(nproc)" >&2
}
