# The steps of install.sh for packages of conda-forge, which is at $CHANNEL.

fetch() {
  # The packages are unpacked beside the set, so that its files can be hard links.
  CONDA_PKGS_DIRS=$work/packages micromamba create --yes --quiet --prefix "$prefix" \
    --override-channels --channel "$CHANNEL" "$@"
  cd "$prefix"
  hide_private_libraries
}

# Removes what a build would find of the packages that $SHOWN does not name: their headers, their
# descriptions and the names by which they are linked. Their programs load them by other names.
hide_private_libraries() {
  case " $SHOWN " in *' * '*) return ;; esac
  jq -r --arg shown "$SHOWN" '
    select(.name | IN($shown | split(" ")[]) | not) | .files[]
    | select(test("^(include/|(lib|share)/(pkgconfig|cmake)/|lib/[^/]*[.](a|so)$)"))' conda-meta/*.json |
    while read -r file; do
      if [[ $file != *.so ]]; then
        printf '%s\n' "$file"
      elif readelf --dynamic "$file" 2>/dev/null | grep 'soname: .*[.]so[.]' >/dev/null; then
        printf '%s\n' "$file"
      fi
    done | xargs --delimiter='\n' --no-run-if-empty rm -f --
}

describe() {
  jq -s --arg name "$package" '(map(select(.name == $name))[0]) + { packages: map(.name) }' conda-meta/*.json
}

