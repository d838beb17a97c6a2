# shellcheck shell=bash
# A tree of Debian's unstable suite, for today's engines and a kernel. Nothing in it is installed.

sid=/var/lib/acp-runner/sid
sid_packages=docker.io,podman,runc,conmon,netavark,rootlesskit,uidmap,slirp4netns,iproute2,kmod,mount
sid_packages+=,apparmor,tiny-initramfs,linux-image-cloud-amd64

make_sid() {
  local mirror
  # shellcheck disable=SC2016 # apt fills this in.
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | head -n 1)
  announce "making a tree of Debian sid in $sid"
  as_root rm -rf "$sid.new"
  # A mirror that is a snapshot serves a signed list whose week is over.
  as_root mmdebstrap --quiet --variant=essential --include="$sid_packages" \
    --aptopt='Acquire::Check-Valid-Until "false"' sid "$sid.new" ${mirror:+"$mirror"} </dev/null >&2
  as_root mv "$sid.new" "$sid"
}

sid_command() {
  [[ $(uname -sm) == 'Linux x86_64' ]] || fail 'this needs Linux on x64'
  need mmdebstrap=mmdebstrap
  as_root mkdir -p "${sid%/*}"
  [[ -d $sid ]] || make_sid
  echo "$sid"
}
