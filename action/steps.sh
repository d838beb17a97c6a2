#!/usr/bin/env bash
# The steps of action.yml. Each input comes in a variable, so none becomes part of a script.
set -euo pipefail

work=$RUNNER_TEMP/acp-runner
results=$work/results
bundle=$work/parts.tar

# Commits are made in the name of whoever started the workflow.
export GIT_AUTHOR_NAME=${GIT_AUTHOR_NAME:-$GITHUB_ACTOR}
export GIT_AUTHOR_EMAIL=${GIT_AUTHOR_EMAIL:-$GITHUB_ACTOR_ID+$GITHUB_ACTOR@users.noreply.github.com}
export GIT_COMMITTER_NAME=$GIT_AUTHOR_NAME GIT_COMMITTER_EMAIL=$GIT_AUTHOR_EMAIL

# Ends the step, with the cause in the job's summary. An indented block stays text there.
fail() {
  printf '%s\n' "$1" >&2
  {
    printf '\n### acp-runner failed\n\n'
    printf '%s\n' "$1" | tr -d '\r' | sed 's/^/    /'
  } >>"$GITHUB_STEP_SUMMARY"
  exit 1
}

# Runs a command, whose own words are the cause if it fails.
checked() {
  "$@" 2>"$work/stderr" || fail "$(tail -n 50 "$work/stderr")"
  cat "$work/stderr" >&2
}

# Makes the job's log ignore workflow commands until the step ends. An agent can print any.
stop_commands() {
  resume_word=$(head -c 16 /dev/urandom | sha256sum | cut -c -32)
  echo "::stop-commands::$resume_word"
  trap 'printf "\n::%s::\n" "$resume_word"' EXIT
  # Both streams then keep their order.
  exec 2>&1
}

install() {
  [[ $AGENT =~ ^[A-Za-z0-9._-]+$ ]] || fail "the input agent is no agent's name: $AGENT"
  [[ $OUTCOME =~ ^(patch|pull-request)$ ]] || fail 'the input outcome is patch or pull-request'
  [[ $RUNNER_OS == Linux ]] || fail 'this needs a Linux runner, which has Docker'
  rm -rf "$work"
  mkdir -p "$work/bin" "$results"

  local version archive checksum tools
  version=$(sed -n 's/^version = "\(.*\)"$/\1/p' "$GITHUB_ACTION_PATH/Cargo.toml" | head -n 1)
  archive=acp-runner-linux-${RUNNER_ARCH,,}.tar.gz
  checked curl --fail --silent --show-error --location --retry 3 --output "$work/$archive" \
    "$GITHUB_SERVER_URL/$REPOSITORY/releases/download/v$version/$archive"
  checksum=$(sha256sum <"$work/$archive" | cut -d ' ' -f 1)
  [[ $checksum == "${SHA256,,}" ]] ||
    fail "$archive of v$version does not have the checksum that the input sha256 names"
  tar -xzf "$work/$archive" -C "$work/bin" acp-runner
  echo "$work/bin" >>"$GITHUB_PATH"

  tools=$(checked "$work/bin/acp-runner" tools --json | sha256sum | cut -c -16)
  echo "run-$GITHUB_RUN_ID-$(head -c 8 /dev/urandom | sha256sum | cut -c -6)" >"$work/task"
  {
    echo "results=$results"
    echo "bundle=$bundle"
    echo "task=$(<"$work/task")"
    echo "cache-key=acp-runner-$checksum-$AGENT-$tools"
  } >>"$GITHUB_OUTPUT"
}

write_prompt() {
  [[ $ISSUE =~ ^[0-9]*$ ]] || fail 'the input issue is a number'
  [[ -n $ISSUE$PROMPT ]] || fail 'give the input prompt, the input issue, or both'
  {
    [[ -z $ISSUE ]] || checked gh api "repos/$GITHUB_REPOSITORY/issues/$ISSUE" \
      --jq '.title + "\n\n" + (.body // "") + "\n"'
    printf '%s' "$PROMPT"
  } >"$work/prompt"
}

prepare() {
  stop_commands
  if [[ -f $bundle ]]; then
    checked acp-runner parts import "$bundle"
    return
  fi
  local part
  part=$(checked acp-runner agents show "$AGENT" --json | jq -r .machine.part)
  checked acp-runner tools --install
  checked acp-runner parts build "$part" --output "$bundle"
}

run_agent() {
  stop_commands
  local words task status=0
  read -r -d '' -a words <<<"$FLAGS" || true
  task=$(<"$work/task")
  [[ " ${words[*]}" == *' --mode'* ]] || words+=(--mode unrestricted)
  acp-runner run "$AGENT" --task "$task" --timeout "$TIMEOUT" --summary "$GITHUB_STEP_SUMMARY" \
    "${words[@]}" <"$work/prompt" >"$results/answer.md" || status=$?
  # A run that failed may have got no further than its start, and then has neither.
  acp-runner diff "$AGENT" --task "$task" --patch >"$results/agent.patch" || ((status != 0))
  acp-runner log "$AGENT" --task "$task" --json >"$results/log.json" || ((status != 0))
  return "$status"
}

open_pull_request() {
  stop_commands
  [[ -s $results/agent.patch ]] || return 0
  export GIT_CONFIG_COUNT=1
  export GIT_CONFIG_KEY_0=credential.helper GIT_CONFIG_VALUE_0='!gh auth git-credential'
  checked acp-runner pr "$AGENT" --task "$(<"$work/task")" >"$work/address"
  echo "pull-request=$(<"$work/address")" >>"$GITHUB_OUTPUT"
  printf '\n### Pull request\n\n<%s>\n' "$(<"$work/address")" >>"$GITHUB_STEP_SUMMARY"
}

"$1"
