# Moves each npm part to its latest version, and proposes those that still pass `check`.
name: Bump parts

on:
  schedule:
    - cron: "17 5 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    outputs:
      parts: ${{ steps.parts.outputs.parts }}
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
      - name: List the npm parts
        id: parts
        run: |
          parts=$(printf '%s\n' parts/*/package.json | cut -d/ -f2 | jq -Rnc '[inputs]')
          echo "parts=$parts" >>"$GITHUB_OUTPUT"

  # Runs releases that nobody has looked at yet, so it has no right to write.
  bump:
    name: bump ${{ matrix.part }}
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        part: ${{ fromJSON(needs.build.outputs.parts) }}
    env:
      PART: ${{ matrix.part }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v5
        with:
          name: acp-runner
          path: target
      - name: Bump and check
        run: |
          chmod +x target/acp-runner
          target/acp-runner parts bump "$PART" --dir parts
          git add parts
          git diff --cached --quiet && exit

          # A runner home's own parts win over those that were compiled in.
          export ACP_RUNNER_HOME=$RUNNER_TEMP/home
          mkdir "$ACP_RUNNER_HOME"
          cp -r parts "$ACP_RUNNER_HOME"
          # The agent of that name, or those whose part needs this one.
          agents=("$PART")
          if [[ ! -e seeds/$PART.toml ]]; then
            mapfile -t agents < <(grep -l "^needs.*\"$PART\"" parts/*/part.toml | cut -d/ -f2)
          fi
          target/acp-runner check "${agents[@]}"
          git diff --cached >"$PART.patch"
      - uses: actions/upload-artifact@v4
        with:
          name: patch-${{ matrix.part }}
          path: ${{ matrix.part }}.patch
          if-no-files-found: ignore

  propose:
    needs: bump
    # A part that failed holds back no other.
    if: ${{ !cancelled() && needs.bump.result != 'skipped' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
      pull-requests: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v5
        with:
          pattern: patch-*
          path: ${{ runner.temp }}/patches
          merge-multiple: true
      - name: Open a pull request
        run: |
          shopt -s nullglob
          patches=("$RUNNER_TEMP"/patches/*.patch)
          ((${#patches[@]})) || exit 0
          git switch --create bump-parts
          git apply --index --include 'parts/*' "${patches[@]}"
          git -c user.name='github-actions[bot]' \
            -c user.email='41898282+github-actions[bot]@users.noreply.github.com' \
            commit --message 'Bump parts'
          git push --force origin bump-parts
          [[ -n $(gh pr list --head bump-parts --json number --jq '.[].number') ]] ||
            gh pr create --head bump-parts --title 'Bump parts' \
              --body 'Each of these passed check at its new version. Update docs/reference/agents.md to match.'
