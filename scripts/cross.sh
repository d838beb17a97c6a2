# shellcheck shell=bash
# shellcheck disable=SC2154 # `x` sets root and target.
# Type-checks all the code for the platforms that cannot be run here.

cross_targets=(aarch64-apple-darwin aarch64-unknown-linux-gnu)

run_cross() {
  local tools=$target/tools/cross version triple
  version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' "$root/Cargo.toml")
  if [[ ! -x $tools/bin/zig ]]; then
    has micromamba || fail 'please install micromamba, which gets Rust and Zig from conda-forge'
    announce "installing Rust $version, its source and Zig from conda-forge in $tools"
    micromamba create --yes --quiet --override-channels --channel conda-forge --prefix "$tools" \
      "rust=$version" "rust-src=$version" zig </dev/null >&2
  fi
  # The standard library is checked from its source, since rustup may not reach its server.
  local variables=("PATH=$tools/bin:$PATH" RUSTC_BOOTSTRAP=1 "CARGO_TARGET_DIR=$target/cross") flags=()
  for triple in "${cross_targets[@]}"; do
    variables+=("CC_${triple//-/_}=$root/scripts/cross/cc" "AR_${triple//-/_}=zig ar")
    flags+=(--target "$triple")
  done
  (cd "$root" && env "${variables[@]}" cargo check --locked --all-targets -Zbuild-std "${flags[@]}" >&2)
  echo "${cross_targets[*]}"
}
