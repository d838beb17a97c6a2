name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
          # The released runners are built from the history.
          fetch-depth: 0
      - run: rustup update stable
      - run: .ci/run
      - run: 'cargo test --locked --test e2e -- --ignored released::'

  platform:
    name: check ${{ matrix.target }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 20
    strategy:
      fail-fast: false
      matrix:
        include:
          - { target: aarch64-apple-darwin, runner: macos-15 }
          - { target: aarch64-unknown-linux-gnu, runner: ubuntu-24.04-arm }
    env:
      TRIPLE: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup update stable
      - run: cargo check --locked --all-targets --target "$TRIPLE"

  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    outputs:
      agents: ${{ steps.rows.outputs.agents }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup update stable
      - run: cargo build --locked --bin acp-runner
      - uses: actions/upload-artifact@v4
        with:
          name: acp-runner
          path: target/debug/acp-runner
          retention-days: 1
      - name: List the rows
        id: rows
        run: |
          agents=$(basename -s .toml seeds/*.toml | jq -Rnc '[inputs]')
          echo "agents=$agents" >>"$GITHUB_OUTPUT"

  agent:
    name: check ${{ matrix.agent }}
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    strategy:
      fail-fast: false
      matrix:
        agent: ${{ fromJSON(needs.build.outputs.agents) }}
    env:
      AGENT: ${{ matrix.agent }}
    steps:
      - uses: actions/download-artifact@v5
        with:
          name: acp-runner
      - run: chmod +x acp-runner
      - run: ./acp-runner check "$AGENT" --junit results/junit.xml
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: junit-${{ matrix.agent }}
          path: results/junit.xml

  compose:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: docker compose run --rm matrix goose
