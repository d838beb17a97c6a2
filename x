#!/usr/bin/env bash
# Builds, runs and tests acp-runner from a checkout, installing what is missing.
set -euo pipefail

usage() {
  cat <<'USAGE'
./x ARGUMENTS…      run acp-runner, as in `./x up gemini`
./x test [--full] [FILTER…]
                    run the tests on a real engine; --full adds the heavy ones
./x matrix [ARGUMENTS…]
                    run `check --all`, or `check ARGUMENTS…`, through compose.yaml
./x bench [NAME…]   measure the figures of docs/reference/performance.md; `soak` looks for leaks
./x cluster [AGENT… | down]
                    start a one-node Kubernetes cluster that has the images of goose and
                    these agents, and print the path of its kubeconfig
./x cross           type-check all the code for macOS and Linux on arm64
./x sid             make a tree of Debian sid for the tests of newer engines, and print its path
./x lint            line lengths, rustfmt, and clippy with warnings denied
./x engine [stop]   start an engine unless one answers, and print its address
USAGE
}

root=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
target=${CARGO_TARGET_DIR:-$root/target}
# The private engine is under /usr/sbin, and a new Rust under the home folder.
PATH=$PATH:/usr/sbin:/sbin:$HOME/.cargo/bin

for script in "$root"/scripts/*.sh; do
  # shellcheck source=/dev/null
  . "$script"
done

case "${1:-}" in
  '') usage ;;
  engine) shift && engine_command "$@" ;;
  bench) shift && run_bench "$@" ;;
  cluster) shift && cluster_command "$@" ;;
  cross) run_cross ;;
  sid) sid_command ;;
  lint) lint ;;
  matrix) shift && run_matrix "$@" ;;
  test) shift && run_tests "$@" ;;
  *)
    build
    ensure_engine
    exec "$target/debug/acp-runner" "$@"
    ;;
esac
