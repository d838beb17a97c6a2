# Installs one set, in a builder machine. However this ends, the set is whole or not there.
#
# Arguments: the set's folder, the tool as it was asked for, its first package, the commands that
# finish it, and then the packages.
#
# A script before this one defines two functions. `fetch` unpacks the packages in the set's folder.
# `describe` prints the first one's version and files, and the names of all, as JSON.
#
# The exit status is 74 if the install has failed with little room left in the store.
set -euo pipefail
prefix=$1 wanted=$2 package=$3 finish=$4
shift 4
description=$prefix/.acp-runner.json
work=$prefix.work

exec 9>>"${prefix%/*}/.${prefix##*/}.lock"
flock 9
test ! -e "$description" || exit 0
# The work folder goes last, so that half of a set is never there without it.
clean() { test -e "$description" || rm -rf "$prefix"; rm -rf "$work"; }
# A package manager removes what it could not finish, so a disk that was full has some room again.
store_is_full() {
  local min_bytes=$((256 << 20)) min_inodes=1000 blocks block_size inodes free_inodes
  read -r blocks block_size inodes free_inodes < <(stat -f -c '%a %S %c %d' "${prefix%/*}") &&
    ((blocks * block_size < min_bytes || (inodes > 0 && free_inodes < min_inodes)))
}
# Cleans up, and exits with the status that it is given.
on_exit() {
  # A second signal must not cut this short. Bash's own report of a killed job can raise one.
  trap '' TERM PIPE
  trap - EXIT
  local status=$1
  # Whatever still runs would go on writing. The machine has no other work.
  kill -KILL -1 2>/dev/null || true
  # The room is measured before the clean-up frees it.
  if ((status != 0)) && store_is_full; then status=74; fi
  clean
  exit "$status"
}
trap 'on_exit $?' EXIT
trap 'on_exit 143' TERM PIPE
clean
mkdir "$work"

fetch "$@" >&2 &
wait $!
cd "$prefix"
bash -ec "$finish" >&2
describe >"$work/package"
env -i PATH=/usr/bin:/bin HOME=/tmp CONDA_PREFIX="$prefix" bash -c '
  for script in etc/conda/activate.d/*.sh; do . "./$script"; done >/dev/null 2>&1
  /usr/bin/jq -n env' >"$work/env"
find bin -mindepth 1 -maxdepth 1 -xtype f -executable -printf '%f\n' >"$work/commands" 2>/dev/null || true

jq --arg wanted "$wanted" --arg prefix "$prefix" --argjson bytes "$(du -sB1 . | cut -f1)" \
  --slurpfile env "$work/env" --rawfile commands "$work/commands" '
  ($commands | split("\n") - [""]) as $all
  | ($all - [.files[] | ltrimstr("bin/")]) as $more
  | ($env[0].PATH | split(":") | map(select(startswith($prefix)))) as $path
  | {
      version: 1, wanted: $wanted, release: .version, bytes: $bytes, packages,
      commands: ($all - $more), moreCommands: $more,
      env: ($env[0]
        | with_entries(select(.key | test("^(_|PWD$|OLDPWD$|SHLVL$|HOME$)|CONDA") | not))
        | .PATH = ([$prefix + "/bin"] + $path | join(":")))
    }' "$work/package" >"$work/description"
chmod -R a+rX . "$work/description"
# After a power cut, a description must not stand beside files that were never written.
sync --file-system .
mv "$work/description" "$description"
