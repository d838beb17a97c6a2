# shellcheck shell=bash
# shellcheck disable=SC2154 # `x` sets root.
# Installs what is missing. Nothing here touches stdin or stdout, which may be an editor's.

say() { printf 'x: %s\n' "$*" >&2; }

fail() {
  say "$@"
  exit 1
}

has() { command -v "$1" >/dev/null; }

# Says what is about to happen, and on a terminal asks first.
announce() {
  say "$1"
  [[ -t 0 && -t 2 ]] || return 0
  local answer
  read -r -p 'x: go on? [Y/n] ' answer
  [[ $answer =~ ^([yY]|$) ]] || fail 'stopped; nothing was changed'
}

as_root() {
  if ((EUID == 0)); then
    "$@"
  elif has sudo; then
    sudo "$@"
  else
    fail "this needs root, and sudo is not installed: $*"
  fi
}

# Takes COMMAND=PACKAGE pairs, and installs the packages whose command is missing.
need() {
  local pair packages=()
  for pair in "$@"; do
    has "${pair%%=*}" || packages+=("${pair#*=}")
  done
  ((${#packages[@]})) || return 0
  has apt-get || fail "please install: ${packages[*]}"
  announce "installing with apt: ${packages[*]}"
  {
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive \
      apt-get install -qq --yes --no-install-recommends "${packages[@]}" ca-certificates
  } </dev/null >&2
}

need_rust() {
  need cc=build-essential
  has cargo && return
  need rustup=rustup
  announce 'installing Rust with rustup'
  rustup default stable </dev/null >&2
}

build() {
  need_rust
  cargo_here build --locked --bin acp-runner
}

cargo_here() { (cd "$root" && cargo "$@" </dev/null >&2); }
