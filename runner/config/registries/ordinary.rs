//! Which parts of a registry's address cannot be a token.
//!
//! No pattern finds every token, so the question is turned round. A part is ordinary if, without
//! the words that anyone could guess, too little is left of it to be one.

use crate::base::host::Host;

/// What registries' software and their keepers call things.
const WORDS: &str = "all anaconda api archive artifactory artifacts bioconda cache cargo central \
    channel channels cloud combined composer conda content crates default defaults dependencies \
    dev development download downloads external feed feeds files forge free gem gems git go golang \
    goproxy gradle group groups hosted index internal io java js json lib libs local m2 main maven \
    maven2 mirror mirrors modules msys2 nexus nightly node npm npmjs nuget official org package \
    packages packaging pip pkgs plugins private prod production projects proxy public pub pypi \
    python pytorch registry release releases remote repo repos repositories repository root ruby \
    rubygems rust service shared simple snapshot snapshots stable staging sumdb test testing \
    thirdparty upstream v1 v2 v3 v4 virtual web wheels whl yarn";
/// The words after which comes a token, however short it is.
const MARKERS: [&str; 7] = ["t", "token", "auth", "key", "priv", "secret", "basic"];
/// The words after which a number is an id.
const COUNTED: [&str; 2] = ["projects", "groups"];
const LONGEST_ID: usize = 10;
/// The length up to which anything passes for a tag, such as `el9` or `cu128`.
const LONGEST_TAG: usize = 5;
/// The length up to which lower-case letters pass for a name, such as `acme`. Services that let
/// people choose a token ask for eight characters.
const LONGEST_NAME: usize = 7;
/// From this length, letters mixed with digits occur nowhere by chance.
const SHORTEST_UNIQUE: usize = 12;

/// Returns whether `part` of an address at `host` cannot be a token. `before` is the part before
/// it.
pub fn is_ordinary(part: &str, before: &str, host: &Host) -> bool {
    let rest = unknown(part, host);
    let follows = |words: &[&str]| words.iter().any(|word| word.eq_ignore_ascii_case(before));
    if follows(&MARKERS) {
        return rest.is_empty();
    }
    let is_id = rest.len() <= LONGEST_ID && rest.bytes().all(|byte| byte.is_ascii_digit());
    let is_name = rest.len() <= LONGEST_NAME && rest.bytes().all(|byte| byte.is_ascii_lowercase());
    rest.len() <= LONGEST_TAG || is_name || (is_id && follows(&COUNTED))
}

/// Returns what is left of a part without its separators, the usual words and those of the host's
/// name.
pub fn unknown(part: &str, host: &Host) -> String {
    let host = host.to_string();
    let is_known = |piece: &str| {
        let mut known = WORDS.split(' ').chain(host.split(['.', '-']));
        known.any(|word| word.eq_ignore_ascii_case(piece))
    };
    part.split(['-', '_', '.', '+', '@', '~'])
        .filter(|piece| !is_known(piece))
        .collect()
}

/// Returns whether a part that is not ordinary can be told wherever it occurs. One that is made of
/// words may be a company's name, and so be in its packages too.
pub fn is_unique(part: &str, host: &Host) -> bool {
    let rest = unknown(part, host);
    let has = |is_of_kind: fn(&u8) -> bool| rest.as_bytes().iter().any(is_of_kind);
    rest.len() >= SHORTEST_UNIQUE && has(u8::is_ascii_digit) && has(u8::is_ascii_alphabetic)
}
