# shellcheck shell=bash
# shellcheck disable=SC2154 # `x` sets root and target, and engine.sh sets engine.
# Lints and tests.

# Names each line of Rust that passes 100 columns, since rustfmt leaves those that it cannot break.
# Some awks count bytes in any locale, so the bytes that continue a UTF-8 character are dropped.
check_line_lengths() {
  # shellcheck disable=SC2016 # The program is awk's.
  local program='
    { gsub(/[\200-\277]/, "") }
    length($0) > most {
      print FILENAME ":" FNR ": " length($0) " columns, and the limit is " most
      found = 1
    }
    END { exit found }
  '
  (
    cd "$root" &&
      find . \( -name target -o -name node_modules -o -name '.?*' \) -prune -o -name '*.rs' -print0 |
      LC_ALL=C xargs -0 awk -v most=100 "$program" >&2
  ) || fail 'please break the long lines'
}

# With these, each build runs clippy on our code. `cargo clippy` would check every library anew.
if [[ -n ${ACP_RUNNER_BUILD_WITH_CLIPPY:-} ]]; then
  export RUSTC_WORKSPACE_WRAPPER=clippy-driver CLIPPY_ARGS=--deny=warnings
fi

lint() {
  need_rust
  check_line_lengths
  cargo_here fmt --check
  if [[ -n ${ACP_RUNNER_BUILD_WITH_CLIPPY:-} ]]; then
    cargo_here test --locked --no-run --all-targets
  else
    cargo_here clippy --locked --all-targets -- --deny warnings
  fi
}

# The ACP clients that the tests drive need a newer Node than most systems have, so on Linux they
# get the one that machines use.
install_test_node() {
  [[ -x $tools/node/bin/node ]] && return
  rm -rf "$tools/node"
  if [[ $(uname) == Linux ]]; then
    # The tests' own build has the runner too. `cargo build` would compile the libraries once more,
    # with other features.
    cargo_here test --locked --no-run
    "$target/debug/acp-runner" parts build node --output "$tools/node.tar" >&2
    tar -xOf "$tools/node.tar" parts/node | tar -xC "$tools"
    rm "$tools/node.tar"
  else
    has node || fail 'please install Node 22.13 or later'
    ln -s "$(dirname "$(dirname "$(command -v node)")")" "$tools/node"
  fi
}

install_test_tools() {
  local tools=$target/tools
  mkdir -p "$tools"
  install_test_node
  cmp -s "$root/tests/tools/package-lock.json" "$tools/installed.json" && return
  say "installing the tests' ACP clients in $tools"
  cp "$root"/tests/tools/package{,-lock}.json "$tools"
  # The user's own npm knows their registry, if they have one.
  local npm
  npm=$(command -v npm || echo "$tools/node/bin/npm")
  (cd "$tools" && PATH=$tools/node/bin:$PATH "$npm" ci --ignore-scripts --no-audit --no-fund >&2)
  cp "$tools/package-lock.json" "$tools/installed.json"
}

# Takes a folder's name among the tools, and the packages of conda-forge that belong there.
install_from_conda_forge() {
  local folder=$target/tools/$1
  shift
  [[ -d $folder/bin ]] && return
  has micromamba || fail "please install micromamba, which gets $* from conda-forge"
  announce "installing $* from conda-forge in $folder"
  micromamba create --yes --quiet --override-channels --channel conda-forge \
    --prefix "$folder" "$@" </dev/null >&2
}

# Takes a plugin's repository on GitHub, and a commit.
install_neovim_plugin() {
  local folder=$target/tools/neovim-plugins/${1#*/}
  [[ -d $folder/lua ]] && return
  git init --quiet "$folder"
  git -C "$folder" fetch --quiet --depth 1 "https://github.com/$1" "$2"
  git -C "$folder" checkout --quiet FETCH_HEAD
}

# The heavy tests push to a real forge, run the real gh against a mock, and drive real editors.
install_heavy_tools() {
  install_from_conda_forge forge gitea gh actionlint shellcheck
  install_from_conda_forge zed zed=0.226
  install_from_conda_forge nvim nvim=0.12
  install_neovim_plugin olimorris/codecompanion.nvim f1afd02537c68b3dd6e0d41d4adda5ef538e0473
  install_neovim_plugin nvim-lua/plenary.nvim b9fd5226c2f76c951fc8ed5923d85e4de065e509
}

# Prints the start of each failure's message in a log of the tests. A log is read from its end.
repeat_failures() {
  # shellcheck disable=SC2016 # The program is awk's.
  local program='
    /^---- .* stdout ----$/ { left = 20 }
    /^(failures:|note: run with|stack backtrace)/ { left = 0 }
    left && NF { print substr($0, 1, 300); left-- }
  '
  awk "$program" "$1" >&2
}

run_tests() {
  local flags=()
  if [[ ${1:-} == --full ]]; then
    flags+=(--include-ignored)
    shift
  fi
  need git=git git-lfs=git-lfs docker=docker.io openssl=openssl xz=xz-utils bzip2=bzip2 ps=procps
  [[ $(git init -h 2>&1) == *ref-format* ]] ||
    say "the tests of reftable repositories will fail: they need git 2.45 or later, and this is $(git --version)"
  [[ $(uname) != Linux ]] ||
    need gnome-keyring-daemon=gnome-keyring dbus-run-session=dbus secret-tool=libsecret-tools tmux=tmux
  ((${#flags[@]} == 0)) || need dockerd=docker.io runsc=runsc podman=podman newuidmap=uidmap \
    sshd=openssh-server ssh=openssh-client mmdebstrap=mmdebstrap mkfs.exfat=exfatprogs \
    mount.exfat-fuse=exfat-fuse qemu-system-x86_64=qemu-system-x86 debugfs=e2fsprogs \
    docker-registry=docker-registry jq=jq curl=curl Xvfb=xvfb xdotool=xdotool openbox=openbox \
    /usr/share/vulkan/icd.d=mesa-vulkan-drivers ip=iproute2
  need_rust
  ensure_engine
  export DOCKER_HOST=$engine
  install_test_tools
  ((${#flags[@]} == 0)) || install_heavy_tools
  # A cluster that was already running is not ours to remove.
  ((${#flags[@]} == 0)) || cluster_pid node >/dev/null || trap stop_cluster EXIT
  # The test harness prints each test's time only where it takes itself for a nightly one. The
  # variable is set for the tests' programs alone, so the compiler stays the stable one.
  local with_times='target."cfg(all())".runner = ["env", "RUSTC_BOOTSTRAP=1"]'
  flags+=(--test-threads 4 -Zunstable-options --report-time)
  local log=$target/tests.log
  local command=(cargo test --locked --no-fail-fast --tests --config "$with_times")
  if ! (cd "$root" && "${command[@]}" -- "${flags[@]}" "$@") | tee "$log"; then
    repeat_failures "$log"
    fail "the tests failed; their output is in $log"
  fi
  (($# > 0)) || cargo_here test --locked --doc
}

run_bench() {
  need git=git docker=docker.io
  need_rust
  ensure_engine
  [[ -n ${ACP_RUNNER_TEST_BINARY:-} ]] || cargo_here build --locked --release --bin acp-runner
  export DOCKER_HOST=$engine ACP_RUNNER_TEST_BINARY=${ACP_RUNNER_TEST_BINARY:-$target/release/acp-runner}
  # `cargo bench` would compile every library once more, to unwind. The tests' libraries serve.
  cargo_here rustc --locked --quiet --profile dev --bench ratios -- -C opt-level=2 --emit "link=$target/ratios"
  (cd "$root" && "$target/ratios" "$@")
}
