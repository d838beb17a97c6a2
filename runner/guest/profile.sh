# /etc/profile has just reset PATH, and some agents run every command in a login shell.
PATH=${ACP_RUNNER_PATH:-$PATH}
