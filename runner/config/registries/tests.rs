use super::*;

const SECRET: &str = "s3cret-0123456789abcdef";

/// Returns what an untrusted machine gets, as text, and the registries.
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
        let text = format!(
            "\u{feff}{}",
            text.replace("SECRET", SECRET).replace('\n', "\r\n")
        );
        std::fs::write(path, text).unwrap();
    }
    let variable = |name: &str| {
        let found = variables.iter().find(|(given, _)| *given == name);
        found.map(|(_, value)| value.replace("SECRET", SECRET))
    };
    let home = Home::under(scratch.path(), scratch.path().to_owned());
    let settings = Settings::read(
        ecosystem,
        &UserEnv {
            home: &home,
            variable: &variable,
        },
        true,
    )
    .unwrap();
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
    let yarn = "npmRegistryServer: https://a.test/one/\nnpmAuthToken: ${TOKEN}\nnpmScopes:\n  \
        b:\n    npmRegistryServer: https://a.test/two/\n    npmAuthIdent: me:SECRET\n";
    let classic = "# mine\nregistry \"https://me:SECRET@c.test\"\n";
    let files = [(".yarnrc.yml", yarn), (".yarnrc", classic)];
    let (given, found) = read(Ecosystem::Npm, &files, &[("TOKEN", "SECRET")]);
    assert!(
        given.contains("https://a.test/two/") && given.contains("https://c.test\\\""),
        "{given}"
    );
    assert_eq!(
        header(&found, "https://a.test", "/one/x"),
        Some(format!("Bearer {SECRET}"))
    );
    assert_eq!(header(&found, "https://a.test", "/two/x"), basic("me"));
    assert_eq!(header(&found, "https://c.test", "/x"), basic("me"));
    for origin in [
        "http://a.test",
        "http://a.test:443",
        "https://a.test:8443",
        "https://x.a.test",
    ] {
        assert_eq!(header(&found, origin, "/one/x"), None, "{origin}");
    }
}

#[test]
fn pip_and_uv_keep_their_indexes_and_lose_their_passwords() {
    let pip = "[global]\n; mine\nindex_url: https://m%40e:SECRET@a.test/simple\n\
        extra-index-url =\n  https://b.test/simple\n  https://me:SECRET@c.test/simple\n\
        proxy = http://me:SECRET@p.test\n";
    let uv = "[[index]]\nname = 'my-own'\nurl = 'https://d.test/simple'\ndefault = true\n";
    let netrc =
        "machine other.test login no password no\nmachine b.test\n  login net\n  password SECRET\n";
    let files = [
        (".config/pip/pip.conf", pip),
        (".config/uv/uv.toml", uv),
        (".netrc", netrc),
    ];
    let variables = [
        ("UV_INDEX_MY_OWN_USERNAME", "uv"),
        ("UV_INDEX_MY_OWN_PASSWORD", "SECRET"),
        ("UV_INDEX", "named=https://env:SECRET@e.test/simple"),
    ];
    let (given, found) = read(Ecosystem::Pypi, &files, &variables);
    for piece in [
        "= https://b.test/simple https://c.test/simple",
        "named=https://e.test/simple",
        "my-own",
    ] {
        assert!(given.contains(piece), "{given}");
    }
    for (host, user) in [
        ("a", "m@e"),
        ("b", "net"),
        ("c", "me"),
        ("d", "uv"),
        ("e", "env"),
        ("p", ""),
    ] {
        assert_eq!(
            header(&found, &format!("https://{host}.test"), "/files/x"),
            basic(user)
        );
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
    let config = "[build]\nrustc-wrapper = 'sccache'\n[source.crates-io]\n\
        replace-with = 'own'\n[registries.own]\nindex = 'sparse+https://a.test/index/'\n\
        [source.here]\ndirectory = '/v'\n";
    let files = [
        (".cargo/config.toml", config),
        (
            ".cargo/credentials.toml",
            "[registries.own]\ntoken = 'SECRET'",
        ),
    ];
    let (given, found) = read(Ecosystem::Cargo, &files, &[]);
    assert!(
        given.contains("sparse+https://a.test/index/") && given.contains("stand-in"),
        "{given}"
    );
    assert!(
        !given.contains("sccache") && !given.contains("directory"),
        "{given}"
    );
    assert_eq!(
        header(&found, "https://a.test", "/dl/x").as_deref(),
        Some(SECRET)
    );
}

#[test]
fn go_maven_and_conda_keep_their_mirrors_and_lose_their_secrets() {
    let (given, found) = read(
        Ecosystem::Go,
        &[],
        &[("GOPROXY", "me:SECRET@a.test|direct")],
    );
    assert!(given.contains("https://a.test|direct"), "{given}");
    assert_eq!(header(&found, "https://a.test", "/x"), basic("me"));

    let maven = "<?xml version='1.0'?>\n<settings xmlns='urn:m'><servers><server><id>own</id>\
        <username>me</username><password>${env.WORD}</password></server></servers><mirrors>\n\
        <!-- ours --><mirror><id>own</id><url>https://a.test/m2</url>\
        <mirrorOf>*</mirrorOf></mirror></mirrors><profiles><profile><id>p</id><properties>\
        <gpg>SECRET</gpg></properties></profile></profiles></settings>";
    let (given, found) = read(
        Ecosystem::Maven,
        &[(".m2/settings.xml", maven)],
        &[("WORD", "SECRET")],
    );
    assert!(
        given.contains("<url>https://a.test/m2</url><mirrorOf>*</mirrorOf>"),
        "{given}"
    );
    assert_eq!(header(&found, "https://a.test", "/m2/x"), basic("me"));
    let encrypted = [("WORD", "{SECRET=}")];
    let (_, found) = read(Ecosystem::Maven, &[(".m2/settings.xml", maven)], &encrypted);
    assert_eq!(header(&found, "https://a.test", "/m2/x"), None);

    let conda = "channels:\n  - https://a.test/t/SECRET/own\n  \
        - https://me:SECRET@b.test/c\n  - defaults\n";
    let (given, found) = read(Ecosystem::Conda, &[(".condarc", conda)], &[]);
    assert!(
        !given.contains("/t/") && given.contains("defaults"),
        "{given}"
    );
    assert_eq!(
        found.real_request("https://a.test", seen_path(&given)),
        format!("/t/{SECRET}/own")
    );
    assert_eq!(header(&found, "https://b.test", "/c/x"), basic("me"));
}

/// Returns the path and query of the first address at `a.test` in what a machine gets.
fn seen_path(given: &str) -> &str {
    let (_, rest) = given
        .split_once("://a.test")
        .unwrap_or_else(|| panic!("{given}"));
    rest.split(['"', '\\', '<', ' ', '\'', ',']).next().unwrap()
}

#[test]
fn a_token_in_a_path_or_a_query_stays_out_of_every_clients_settings_and_is_put_back() {
    let maven = "<settings><mirrors><mirror><url>ADDRESS</url></mirror></mirrors></settings>";
    let nuget = "<configuration><packageSources><add key='a' value='ADDRESS'/></packageSources>\
                 </configuration>";
    let files = [
        (Ecosystem::Npm, ".yarnrc", "registry ADDRESS"),
        (Ecosystem::Npm, ".yarnrc.yml", "npmRegistryServer: ADDRESS"),
        (Ecosystem::Npm, "COREPACK_NPM_REGISTRY", "ADDRESS"),
        (
            Ecosystem::Pypi,
            ".pip/pip.conf",
            "[global]\nindex-url = ADDRESS",
        ),
        (
            Ecosystem::Pypi,
            ".config/uv/uv.toml",
            "[[index]]\nurl = 'ADDRESS'",
        ),
        (Ecosystem::Pypi, "UV_INDEX", "own=ADDRESS"),
        (
            Ecosystem::Cargo,
            ".cargo/config.toml",
            "[registries.own]\nindex = 'sparse+ADDRESS'",
        ),
        (Ecosystem::Go, "GOPROXY", "ADDRESS,direct"),
        (
            Ecosystem::Go,
            "GOSUMDB",
            "sum.b.test+033de0ae+Ac4zc/tda0e5eza ADDRESS",
        ),
        (Ecosystem::Maven, ".m2/settings.xml", maven),
        (Ecosystem::Conda, ".condarc", "channels: ['ADDRESS']"),
        (Ecosystem::Gem, ".gemrc", ":sources:\n- ADDRESS"),
        (
            Ecosystem::Gem,
            ".bundle/config",
            "BUNDLE_MIRROR__HTTPS://B__TEST/: \"ADDRESS\"",
        ),
        (Ecosystem::Nuget, ".nuget/NuGet/NuGet.Config", nuget),
    ];
    for (ecosystem, place, text) in files {
        for token in [SECRET, "correcthorse", "hunter2", "12345678", "a%2Bb=="] {
            for (path, query) in [
                (format!("/{token}/own"), String::new()),
                ("/own".into(), format!("?k={token}")),
            ] {
                let text = text.replace("ADDRESS", &format!("https://a.test{path}{query}"));
                let setting = [(place, &*text)];
                let (given, found) = read(ecosystem, &setting, &setting);
                assert!(!given.contains(token), "{given}");
                let asked = format!("{}/file", seen_path(&given));
                let real = found.real_request("https://a.test", &asked);
                assert_eq!(real, format!("{path}/file{query}"), "{given}");
                assert_eq!(found.real_request("https://b.test", &asked), asked);
            }
        }
    }
}

#[test]
fn an_ordinary_address_is_given_as_it_is_written() {
    for address in [
        "https://a.test",
        "http://localhost:4873/",
        "https://a.test:443/artifactory/api/pypi/pypi-remote/simple",
        "https://a.test/repository/acme-npm-group/",
        "https://a.test/root/pypi/+simple/",
        "https://a.test/api/v4/projects/12345678/packages/pypi/simple",
        "https://a.test/acme/_packaging/team/pypi/simple/",
        "https://a.test/whl/cu128",
        "https://nexus.longcompanyname.test/repository/LongCompanyName-releases/",
    ] {
        let (_, found) = read(Ecosystem::Pypi, &[], &[("PIP_INDEX_URL", address)]);
        assert_eq!(
            found.0[&Ecosystem::Pypi].variables["PIP_INDEX_URL"],
            address
        );
    }
    let private = [
        ("GOPRIVATE", "a.test/longcompanyname/*"),
        ("GOPROXY", "file:///longfoldername"),
    ];
    let (given, _) = read(Ecosystem::Go, &[], &private);
    assert!(
        private.iter().all(|(_, value)| given.contains(value)),
        "{given}"
    );
}

#[test]
fn a_token_stays_out_however_its_address_is_written() {
    for address in [
        "HTTPS://a.test/SECRET",
        "https://a.test/#SECRET",
        "https://a.test/SECRET/../b",
    ] {
        assert!(
            read(Ecosystem::Pypi, &[], &[("PIP_INDEX_URL", address)])
                .0
                .contains("a.test")
        );
    }
    assert!(
        read(Ecosystem::Go, &[], &[("GOPROXY", "a.test/SECRET")])
            .0
            .contains("a.test/")
    );
    let conda =
        "channels: [t/SECRET/own, a.test/SECRET/b, 'oci://a.test/SECRET', own/label/nightly2]";
    let (given, _) = read(Ecosystem::Conda, &[(".condarc", conda)], &[]);
    assert!(
        given.contains("- own\\n") && given.contains("own/label/nightly2"),
        "{given}"
    );
    read(
        Ecosystem::Gem,
        &[(
            ".bundle/config",
            "BUNDLE_MIRROR__HTTPS://A__TEST/SECRET/: b",
        )],
        &[],
    );
}

#[test]
fn a_stand_in_is_put_back_only_at_its_own_place() {
    let list =
        "https://a.test/npm/SECRET/one https://a.test/npm/other-0123456789abcdef0/two?k=word1";
    let (given, found) = read(Ecosystem::Pypi, &[], &[("PIP_EXTRA_INDEX_URL", list)]);
    let [first, second] = [0, 1].map(|place| {
        let address = given.split("/npm/").nth(place + 1).unwrap();
        address.split('/').next().unwrap()
    });
    let real = |request: String| found.real_request("https://a.test", &request);
    assert_eq!(
        real(format!("/npm/{first}/b/{first}?{first}")),
        format!("/npm/{SECRET}/b/{first}?{first}")
    );
    assert_eq!(
        real(format!("/out.test/{first}")),
        format!("/out.test/{first}")
    );
    assert_eq!(
        real(format!("/npm/{second}/two/b?c&k=1")),
        "/npm/other-0123456789abcdef0/two/b?c&k=word1"
    );
    assert_eq!(
        real(format!("/npm/{second}/twofold")),
        "/npm/other-0123456789abcdef0/twofold"
    );
    // A folder that names the registry itself keeps its real address in its lock files.
    let hidden = |request: &str| found.swaps("https://a.test", request).unique.len();
    assert_eq!((hidden("/"), hidden(&format!("/npm/{SECRET}/one"))), (2, 1));
}

#[test]
fn gem_and_nuget_keep_their_sources_and_lose_their_passwords() {
    let bundle = "---\nBUNDLE_MIRROR__ALL: \"https://my-gems.a.test\"\n\
                  BUNDLE_MY___GEMS__A__TEST: \"me:SECRET\"\n";
    let files = [
        (".bundle/config", bundle),
        (
            ".gemrc",
            "gem: --no-document\n:sources:\n- https://b.test/\n",
        ),
    ];
    let (given, found) = read(Ecosystem::Gem, &files, &[]);
    assert!(
        given.contains(":sources:\\n- https://b.test/") && given.contains("my-gems"),
        "{given}"
    );
    assert_eq!(header(&found, "https://my-gems.a.test", "/x"), basic("me"));

    let nuget = "<configuration><packageSources><clear/>\
        <add key='My own' value='https://a.test/v3'/>\
        <add key='here' value='/folder'/></packageSources><packageSourceMapping>\
        <packageSource key='My own'><package pattern='Ours.*'/></packageSource>\
        </packageSourceMapping>\
        <packageSourceCredentials><My_x0020_own><add key='Username' value='me'/>\
        <add key='ClearTextPassword' value='%WORD%'/></My_x0020_own></packageSourceCredentials>\
        <apikeys><add key='https://a.test' value='SECRET'/></apikeys></configuration>";
    let files = [(".nuget/NuGet/NuGet.Config", nuget)];
    let (given, found) = read(Ecosystem::Nuget, &files, &[("WORD", "SECRET")]);
    assert!(given.contains("<clear>") && given.contains("Ours.*") && !given.contains("folder"));
    assert_eq!(header(&found, "https://a.test", "/v3/x"), basic("me"));
}

#[test]
fn a_short_setting_in_a_query_is_not_looked_for_in_replies() {
    let (_, found) = read(
        Ecosystem::Pypi,
        &[],
        &[("UV_INDEX", "https://a.test/b?v=1&key=2")],
    );
    let swaps = found.swaps("https://a.test", "/b/c");
    let sought = [swaps.unique, swaps.in_addresses, swaps.bare].concat();
    assert_eq!(
        sought.iter().map(|swap| &swap.real).collect::<Vec<_>>(),
        ["key=2"]
    );
}

#[test]
fn a_records_variable_loses_its_token_and_is_otherwise_left_alone() {
    let mut found = Registries::default();
    let mut given = |name: &str, value: &str| {
        let mut value = value.replace("SECRET", SECRET);
        found.hide_in(name, &mut value);
        value
    };
    assert_eq!(
        given("PIP_INDEX_URL", "https://b.test/simple"),
        "https://b.test/simple"
    );
    assert_eq!(given("OWN_URL", "https://b.test/?a"), "https://b.test/?a");
    assert_eq!(
        given("GOPROXY", "https://me:SECRET@c.test,direct"),
        "https://c.test,direct"
    );
    let seen = given("npm_config_registry", "https://a.test/SECRET/");
    assert!(!seen.contains(SECRET), "{seen}");
    assert_eq!(
        found.real_request("https://a.test", seen_path(&seen)),
        format!("/{SECRET}/")
    );
    assert_eq!(header(&found, "https://c.test", "/x"), basic("me"));
    assert_eq!(found.hosts().count(), 2);
}
