# The steps of install.sh for Debian's packages. They are unpacked, and none of their scripts runs.

fetch() {
  mkdir -p "$work"/{lists,archives}/partial "$prefix/bin"
  cat >"$work/apt.conf" <<END
Dir::State::Lists "$work/lists";
Dir::Cache "$work";
APT::Sandbox::User "root";
Acquire::Languages "none";
Acquire::https::CaInfo "$SSL_CERT_FILE";
END
  apt-get --config-file "$work/apt.conf" update -qq --error-on=any
  apt-get --config-file "$work/apt.conf" install -qq --download-only --no-install-recommends "$@"
  for archive in "$work"/archives/*.deb; do
    dpkg-deb --fsys-tarfile "$archive" |
      tar -xC "$prefix" --no-same-owner --exclude ./usr/share/doc --exclude ./usr/share/man
  done
}

describe() {
  jq -n --arg version "$(dpkg-deb --field "$work/archives/$package"_*.deb Version)" \
    '{ version: $version, files: [], packages: [] }'
}

