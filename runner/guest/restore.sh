# Puts back the machine's variables, if the agent has filtered them.
[ -n "${ACP_RUNNER_CANARY_KEY-}" ] || eval "$(/opt/acp-runner/guest exports)"
