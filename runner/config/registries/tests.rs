use super::*;

const SECRET: &str = "s3cret-0123456789abcdef";

/// What a machine gets, as text, and the registries.
fn read(
    ecosystem: Ecosystem,
    files: &[(&str, &str)],
    variables: &[(&str, &str)],
) -> (String, Registries) {
    let scratch = tempfile::tempdir().unwrap();
    for (path, text) in files {
        let path = scratch.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        // As an editor on Windows saves it.
        let text = format!("\u{feff}{}", text.replace("SECRET", SECRET).replace('\n', "\r\n"));
        std::fs::write(path, text).unwrap();
    }
    let variable = |name: &str| {
        let found = variables.iter().find(|(given, _)| *given == name);
        found.map(|(_, value)| value.replace("SECRET", SECRET))
    };
    let home = Home::under(scratch.path(), scratch.path().to_owned());
    let settings =
        Settings::read(ecosystem, &Surroundings { home: &home, variable: &variable }).unwrap();
    let given = format!("{:?}{:?}", settings.files, settings.variables);
    assert!(!given.contains(SECRET), "{given}");
    (given, Registries([(ecosystem, settings)].into()))
}

fn header(registries: &Registries, origin: &str, path: &str) -> Option<String> {
    registries.credential(origin, path).map(Credential::header)
}

fn basic(user: &str) -> Option<String> {
    Some(Credential::basic(user, SECRET).header()).filter(|_| !user.is_empty())
}

#[test]
fn a_token_goes_to_its_own_origin_and_the_nearest_path() {
    let yarn = "npmRegistryServer: https://a.test/one/\nnpmAuthToken: ${TOKEN}\n\
                npmScopes:\n  b:\n    npmRegistryServer: https://a.test/two/\n    npmAuthIdent: me:SECRET\n";
    let classic = "# mine\nregistry \"https://me:SECRET@c.test\"\n";
    let files = [(".yarnrc.yml", yarn), (".yarnrc", classic)];
    let (given, found) = read(Ecosystem::Npm, &files, &[("TOKEN", "SECRET")]);
    assert!(
        given.contains("https://a.test/two/") && given.contains("https://c.test\\\""),
        "{given}"
    );
    assert_eq!(header(&found, "https://a.test", "/one/x"), Some(format!("Bearer {SECRET}")));
    assert_eq!(header(&found, "https://a.test", "/two/x"), basic("me"));
    assert_eq!(header(&found, "https://c.test", "/x"), basic("me"));
    for origin in ["http://a.test", "http://a.test:443", "https://a.test:8443", "https://x.a.test"]
    {
        assert_eq!(header(&found, origin, "/one/x"), None, "{origin}");
    }
}

#[test]
fn pip_and_uv_keep_their_indexes_and_lose_their_passwords() {
    let pip = "[global]\n; mine\nindex_url: https://m%40e:SECRET@a.test/simple\nextra-index-url =\n  \
               https://b.test/simple\n  https://me:SECRET@c.test/simple\nproxy = http://me:SECRET@p.test\n";
    let uv = "[[index]]\nname = 'my-own'\nurl = 'https://d.test/simple'\ndefault = true\n";
    let netrc =
        "machine other.test login no password no\nmachine b.test\n  login net\n  password SECRET\n";
    let files = [(".config/pip/pip.conf", pip), (".config/uv/uv.toml", uv), (".netrc", netrc)];
    let variables = [
        ("UV_INDEX_MY_OWN_USERNAME", "uv"),
        ("UV_INDEX_MY_OWN_PASSWORD", "SECRET"),
        ("UV_INDEX", "named=https://env:SECRET@e.test/simple"),
    ];
    let (given, found) = read(Ecosystem::Pypi, &files, &variables);
    for piece in
        ["= https://b.test/simple https://c.test/simple", "named=https://e.test/simple", "my-own"]
    {
        assert!(given.contains(piece), "{given}");
    }
    for (host, user) in
        [("a", "m@e"), ("b", "net"), ("c", "me"), ("d", "uv"), ("e", "env"), ("p", "")]
    {
        assert_eq!(header(&found, &format!("https://{host}.test"), "/files/x"), basic(user));
    }
}

#[test]
fn a_line_that_ends_with_a_carriage_return_alone_takes_no_secret_along() {
    let pip = "[global]\rindex-url = https://a.test/simple\rproxy = http://me:SECRET@p.test\r";
    let (given, _) = read(Ecosystem::Pypi, &[(".pip/pip.conf", pip)], &[]);
    assert!(given.contains("https://a.test/simple"), "{given}");
}

#[test]
fn cargo_keeps_its_sources_and_gets_a_stand_in() {
    let config = "[build]\nrustc-wrapper = 'sccache'\n[source.crates-io]\nreplace-with = 'own'\n\
                  [registries.own]\nindex = 'sparse+https://a.test/index/'\n[source.here]\ndirectory = '/v'\n";
    let files = [
        (".cargo/config.toml", config),
        (".cargo/credentials.toml", "[registries.own]\ntoken = 'SECRET'"),
    ];
    let (given, found) = read(Ecosystem::Cargo, &files, &[]);
    assert!(
        given.contains("sparse+https://a.test/index/") && given.contains("stand-in"),
        "{given}"
    );
    assert!(!given.contains("sccache") && !given.contains("directory"), "{given}");
    assert_eq!(header(&found, "https://a.test", "/dl/x").as_deref(), Some(SECRET));
}

#[test]
fn go_maven_and_conda_keep_their_mirrors_and_lose_their_secrets() {
    let (given, found) = read(Ecosystem::Go, &[], &[("GOPROXY", "me:SECRET@a.test|direct")]);
    assert!(given.contains("https://a.test|direct"), "{given}");
    assert_eq!(header(&found, "https://a.test", "/x"), basic("me"));

    let maven = "<?xml version='1.0'?>\n<settings xmlns='urn:m'><servers><server><id>own</id><username>me</username>\
        <password>${env.WORD}</password></server></servers><mirrors>\n<!-- ours --><mirror><id>own</id>\
        <url>https://a.test/m2</url><mirrorOf>*</mirrorOf></mirror></mirrors><profiles><profile><id>p</id>\
        <properties><gpg>SECRET</gpg></properties></profile></profiles></settings>";
    let (given, found) =
        read(Ecosystem::Maven, &[(".m2/settings.xml", maven)], &[("WORD", "SECRET")]);
    assert!(given.contains("<url>https://a.test/m2</url><mirrorOf>*</mirrorOf>"), "{given}");
    assert_eq!(header(&found, "https://a.test", "/m2/x"), basic("me"));

    let conda = "channels:\n  - https://a.test/t/SECRET/own\n  - https://me:SECRET@b.test/c\n  - defaults\n";
    let (given, found) = read(Ecosystem::Conda, &[(".condarc", conda)], &[]);
    assert!(given.contains("https://a.test/own") && given.contains("defaults"), "{given}");
    assert_eq!(header(&found, "https://b.test", "/c/x"), basic("me"));
}
