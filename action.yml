name: acp-runner
description: Run a coding agent in a container, and get a patch or a pull request.

inputs:
  agent:
    description: The agent, such as gemini. Give its key in the step's env.
    required: true
  sha256:
    description: The checksum of this release's Linux archive, from its SHA256SUMS.
    required: true
  prompt:
    description: What to do.
    default: ''
  issue:
    description: The number of an issue whose title and text come before the prompt.
    default: ''
  outcome:
    description: patch or pull-request.
    default: patch
  flags:
    description: More flags for `acp-runner run`, separated by spaces.
    default: --allow @packages
  timeout:
    description: How long the agent may take.
    default: 20m
  token:
    description: It reads the issue and opens the pull request. The agent never has it.
    default: ${{ github.token }}

outputs:
  results:
    description: The folder with answer.md, agent.patch and log.json.
    value: ${{ steps.install.outputs.results }}
  pull-request:
    description: The pull request's address, if one was opened.
    value: ${{ steps.deliver.outputs.pull-request }}

runs:
  using: composite
  steps:
    - id: install
      shell: bash
      env:
        AGENT: ${{ inputs.agent }}
        OUTCOME: ${{ inputs.outcome }}
        REPOSITORY: ${{ github.action_repository }}
        SHA256: ${{ inputs.sha256 }}
      run: '"$GITHUB_ACTION_PATH/action/steps.sh" install'
    - id: prompt
      shell: bash
      env:
        GH_TOKEN: ${{ inputs.token }}
        ISSUE: ${{ inputs.issue }}
        PROMPT: ${{ inputs.prompt }}
      run: '"$GITHUB_ACTION_PATH/action/steps.sh" write_prompt'
    - id: cache
      uses: actions/cache/restore@v4
      with:
        path: ${{ steps.install.outputs.bundle }}
        key: ${{ steps.install.outputs.cache-key }}
    - id: prepare
      shell: bash
      env:
        AGENT: ${{ inputs.agent }}
      run: '"$GITHUB_ACTION_PATH/action/steps.sh" prepare'
    # The cache is saved before the agent runs, so it holds nothing of the agent's choosing.
    - if: steps.cache.outputs.cache-hit != 'true'
      uses: actions/cache/save@v4
      with:
        path: ${{ steps.install.outputs.bundle }}
        key: ${{ steps.install.outputs.cache-key }}
    - id: run
      shell: bash
      env:
        AGENT: ${{ inputs.agent }}
        FLAGS: ${{ inputs.flags }}
        TIMEOUT: ${{ inputs.timeout }}
      run: '"$GITHUB_ACTION_PATH/action/steps.sh" run_agent'
    - id: deliver
      if: inputs.outcome == 'pull-request'
      shell: bash
      env:
        AGENT: ${{ inputs.agent }}
        GH_TOKEN: ${{ inputs.token }}
      run: '"$GITHUB_ACTION_PATH/action/steps.sh" open_pull_request'
    - if: ${{ !cancelled() && steps.run.outcome != 'skipped' }}
      uses: actions/upload-artifact@v4
      with:
        name: ${{ steps.install.outputs.task }}
        path: ${{ steps.install.outputs.results }}
