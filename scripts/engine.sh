# shellcheck shell=bash
# shellcheck disable=SC2154 # `x` sets root.
# Finds the user's container engine, or starts a private one that the installed binary finds too.

private_run=/run/acp-runner
private_data=/var/lib/acp-runner/engine
private_address=unix://$private_run/docker.sock

answers() {
  if [[ $1 == unix://* ]]; then
    curl --silent --fail --max-time 10 --unix-socket "${1#unix://}" http://engine/_ping
  else
    docker --host "$1" version
  fi >/dev/null 2>&1 </dev/null
}

# The same order as the runner's own search.
find_engine() {
  local candidate runtime=${XDG_RUNTIME_DIR:-/run/user/$UID} context=
  if has docker; then
    context=$(docker context inspect --format '{{.Endpoints.docker.Host}}' 2>/dev/null </dev/null) || true
  fi
  for candidate in "${DOCKER_HOST:-$context}" unix:///var/run/docker.sock \
    "unix://$HOME"/{.docker/run,.docker/desktop,.colima/default}/docker.sock \
    "unix://$runtime/docker.sock" "$private_address" unix://{"$runtime",/run}/podman/podman.sock; do
    if [[ -n $candidate ]] && answers "$candidate"; then
      engine=$candidate
      return 0
    fi
    [[ -z ${DOCKER_HOST:-} || $DOCKER_HOST == "$private_address" ]] ||
      fail "no engine answers at DOCKER_HOST ($DOCKER_HOST); start it, or unset the variable"
  done
  return 1
}

start_private_engine() {
  [[ $(uname) == Linux ]] || fail 'no engine answers; start Docker Desktop or Colima'
  need dockerd=docker.io
  # Installing Docker starts it on most systems.
  find_engine && return
  announce "starting a private Docker engine with its data in $private_data"
  as_root mkdir -p "$private_run" "$private_data"
  # Machines need no network, so the host's bridges, firewall and settings are left alone.
  # shellcheck disable=SC2016
  as_root sh -c 'cd / && echo "{}" >"$1/daemon.json" && exec setsid --fork dockerd \
    --config-file "$1/daemon.json" --data-root "$2" --exec-root "$1/exec" \
    --pidfile "$1/docker.pid" --host "unix://$1/docker.sock" --group root \
    --bridge=none --iptables=false --ip-forward=false >>"$2.log" 2>&1 </dev/null' \
    sh "$private_run" "$private_data"
  local deadline=$((SECONDS + 60))
  until as_root chown "$UID" "$private_run/docker.sock" 2>/dev/null && answers "$private_address"; do
    ((SECONDS < deadline)) || fail "the engine did not start; see $private_data.log"
    sleep 0.2
  done
  engine=$private_address
}

stop_private_engine() {
  local pid
  pid=$(cat "$private_run/docker.pid" 2>/dev/null) || return 0
  [[ $(cat "/proc/$pid/comm" 2>/dev/null) == dockerd ]] || return 0
  as_root kill "$pid"
  while [[ -e $private_run/docker.pid && -d /proc/$pid ]]; do sleep 0.2; done
}

# Sets `engine` to the address of one that answers.
ensure_engine() {
  need curl=curl
  find_engine || start_private_engine
  # The runner makes its base image with this where no image registry answers.
  if has apt-get && ! has mmdebstrap && ! has_base_image; then
    need mmdebstrap=mmdebstrap
  fi
}

# Whether the engine has this checkout's base image, whose tag is as runner/part/base.rs makes it.
has_base_image() {
  local file tag
  tag=$(for file in "$root"/images/base/{Dockerfile,packages}; do
    printf '%b' "$(printf '%016x' "$(wc -c <"$file")" | sed 's/../\\x&/g')"
    cat "$file"
  done | sha256sum)
  has docker && [[ -n $(docker --host "$engine" images --quiet "acp-runner/base:${tag:0:16}" </dev/null) ]]
}

engine_command() {
  case "${1:-}" in
    '') ensure_engine && echo "$engine" ;;
    stop) stop_private_engine ;;
    *) fail 'usage: ./x engine [stop]' ;;
  esac
}
