# Installs a Python package in a builder machine, in two steps. Only wheels are taken, so no
# package's code runs.
#
#   resolve CHANNEL REQUIREMENT          writes /tmp/requirements.txt, and prints the Python that it is for
#   install CHANNEL REQUIREMENT PYTHON   installs /tmp/requirements.txt in ./python
set -euo pipefail
step=$1 channel=$2 requirement=$3
create() { micromamba create --yes --quiet --override-channels --channel "$channel" --prefix "$@" >&2; }

test -e /tmp/uv || create /tmp/uv python=3.13 pip uv
export PATH=/tmp/uv/bin:$PATH UV_PYTHON_DOWNLOADS=never UV_NO_PROGRESS=1 UV_LINK_MODE=copy
# uv does not read pip's settings, which are all that many people have.
if [[ ! -e ~/.config/uv/uv.toml && -z ${UV_DEFAULT_INDEX:-}${UV_INDEX_URL:-} ]]; then
  index=${PIP_INDEX_URL:-$(pip config get global.index-url 2>/dev/null || true)}
  [[ -z $index ]] || export UV_DEFAULT_INDEX=$index
fi

if [[ $step == install ]]; then
  create "$PWD/python" "python=$4"
  install=(uv pip install --quiet --python python/bin/python --only-binary :all: --require-hashes --no-deps)
  # uv installs in any order, and a command that two packages have is the last one's. A package whose
  # dependency has its command is an alias of that one, so it goes first.
  "${install[@]}" --constraint /tmp/requirements.txt --requirement - <<<"$requirement"
  exec "${install[@]}" --compile-bytecode --requirement /tmp/requirements.txt
fi
for python in 3.13 3.14 3.12 3.11; do
  if uv pip compile - --quiet --python-version $python --only-binary :all: --generate-hashes \
    --no-header --no-annotate <<<"$requirement" >/tmp/requirements.txt 2>/tmp/said-$python; then
    exec echo $python
  fi
done
cat /tmp/said-3.13 >&2
exit 1
