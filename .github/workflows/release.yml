name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  guest:
    name: guest ${{ matrix.arch }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 10
    strategy:
      matrix:
        include:
          - { arch: x64, runner: ubuntu-22.04 }
          - { arch: arm64, runner: ubuntu-22.04-arm }
    env:
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup update stable
      - run: xargs rustc runner/guest/main.rs -o "guest-$ARCH" <runner/guest/rustc-flags
      - uses: actions/upload-artifact@v4
        with:
          name: guest-${{ matrix.arch }}
          path: guest-${{ matrix.arch }}

  build:
    name: ${{ matrix.platform }}
    needs: guest
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 40
    strategy:
      matrix:
        # The older Ubuntu, since a binary needs the glibc that it was built on or a newer one.
        include:
          - { platform: linux-x64, runner: ubuntu-22.04 }
          - { platform: linux-arm64, runner: ubuntu-22.04-arm }
          - { platform: macos-x64, runner: macos-15-intel }
          - { platform: macos-arm64, runner: macos-15 }
    env:
      PLATFORM: ${{ matrix.platform }}
      # With both embedded, no first use compiles anything, whatever the engine runs on.
      ACP_RUNNER_GUEST_X64: ${{ github.workspace }}/guest-x64
      ACP_RUNNER_GUEST_ARM64: ${{ github.workspace }}/guest-arm64
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v5
        with:
          pattern: guest-*
          merge-multiple: true
      - run: rustup update stable
      - run: cargo build --locked --release --bin acp-runner
      - name: The tag is the version
        run: test "$(target/release/acp-runner --version)" = "acp-runner ${GITHUB_REF_NAME#v}"
      # GitHub's macOS runners have no container engine.
      - if: runner.os == 'Linux'
        run: target/release/acp-runner check gemini claude
      - run: tar -czf "acp-runner-$PLATFORM.tar.gz" LICENSE README.md -C target/release acp-runner
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: acp-runner-*.tar.gz

  publish:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    env:
      GH_TOKEN: ${{ github.token }}
      GH_REPO: ${{ github.repository }}
    steps:
      - uses: actions/download-artifact@v5
        with:
          merge-multiple: true
      - run: sha256sum -- *.tar.gz >SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes -- *.tar.gz SHA256SUMS
