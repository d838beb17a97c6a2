//! `@packages` with each ecosystem's real client, from conda-forge.

use std::path::{Path, PathBuf};

use axum::http::{StatusCode, Uri};
use axum::response::IntoResponse;
use serde_json::json;

use super::RecordingServer;
use crate::support::{Host, Run, assert_holds, read, write};

const PIP: &str = "26.2.1";
const UV: &str = "0.12.21";
const RUST: &str = "1.96.0";
const MICROMAMBA: &str = "2.9.0";
const GO: &str = "1.26.3";
const MAVEN: &str = "3.9.16";
const GRADLE: &str = "9.3.1";

/// Makes a host whose scripted agent has these packages of conda-forge beside it.
fn with_clients(packages: &[(&str, &str)], env: &serde_json::Value) -> Host {
    let host = Host::new();
    let mut needs = vec!["node".to_owned()];
    for (package, version) in packages {
        let source = format!("kind = 'conda'\npackage = '{package}'\nversion = '{version}'");
        let name = format!("test-{package}");
        write(
            host.home.join(format!("parts/{name}/part.toml")),
            format!("needs = {needs:?}\n[[source]]\n{source}"),
        );
        needs = vec![name];
    }
    host.scripted_agent(&json!({ "env": env, "machine": { "part": needs[0] } }));
    host
}

/// Runs a script in the machine of an untrusted folder, and returns what it printed. That must end
/// in `fine`.
fn in_machine(host: &Host, script: &str) -> String {
    let mut editor = host.up(&["mine", "--allow", "@packages", "--no-ask"]);
    let session = editor.open(&host.folder("stranger"));
    let printed = editor.sh(&session, &format!("set -e; cd $(mktemp -d); {script}"));
    let stderr = editor.close().stderr;
    assert!(printed.ends_with("fine"), "{printed}\n{stderr}");
    printed
}

/// Runs a script on the host with `tools` first on its `PATH`, and returns what it printed.
fn on_host(host: &Host, tools: &Path, script: &str) -> String {
    let path = format!("{}:{}", tools.display(), std::env::var("PATH").unwrap());
    let mut sh = host.program("sh");
    sh.env("HOME", std::env::home_dir().unwrap())
        .env("PATH", path);
    let folder = host.folder(&format!("on-host-{}", fastrand::u32(..)));
    let printed = sh.current_dir(folder).args(["-ec", script]).run().ok();
    printed.trim().into()
}

#[test]
#[ignore = "heavy: installs Python and uv"]
fn pip_and_uv_install_real_packages_with_the_hosts_lock_files() {
    let host = with_clients(&[("pip", PIP), ("uv", UV)], &json!({}));
    let tools = host.root.join("tools");
    let mut create = host.program("micromamba");
    create.env("HOME", std::env::home_dir().unwrap());
    create.args([
        "create",
        "--yes",
        "--quiet",
        "--override-channels",
        "--channel",
        "conda-forge",
        "--prefix",
    ]);
    create
        .arg(&tools)
        .args([format!("pip=={PIP}"), format!("uv=={UV}")])
        .run()
        .ok();
    let script = r#"printf '[project]\nname = "a"\nversion = "1"\n' >pyproject.toml
        printf 'requires-python = ">=3.9"\n' >>pyproject.toml
        printf 'dependencies = ["python-dateutil==2.9.0.post0"]\n' >>pyproject.toml
        uv sync --quiet --native-tls --no-python-downloads
        .venv/bin/python -c 'import dateutil'; cat uv.lock
        pip install --quiet --disable-pip-version-check --root-user-action=ignore \
            --target here --report report python-dateutil==2.9.0.post0
        grep -E '"(url|sha256)"' report; ls here/six.py; echo fine"#;
    assert_eq!(
        in_machine(&host, script),
        on_host(&host, &tools.join("bin"), script)
    );
}

#[test]
#[ignore = "heavy: installs Rust"]
fn cargo_fetches_real_crates_with_the_hosts_lock_file() {
    let host = with_clients(&[("rust", RUST)], &json!({}));
    let script = r#"cargo init --quiet --name a --vcs none --edition 2024
        echo 'hex = "=0.4.3"' >>Cargo.toml
        cargo vendor --quiet >/dev/null; ls vendor/hex/src/lib.rs; cat Cargo.lock; echo fine"#;
    assert_eq!(
        in_machine(&host, script),
        on_host(&host, Path::new("/none"), script)
    );
}

#[test]
#[ignore = "heavy: installs pnpm, Yarn and micromamba"]
fn pnpm_yarn_and_conda_install_real_packages() {
    let host = with_clients(&[("micromamba", MICROMAMBA)], &json!({}));
    let script = "npm install --silent \
            --prefix ~/clients pnpm@10 yarn@1 berry@npm:@yarnpkg/cli-dist@4 --no-bin-links
        for client in pnpm/bin/pnpm.cjs yarn/bin/yarn.js berry/bin/yarn.js; do
          cd $(mktemp -d); echo '{}' >package.json; \
              node ~/clients/node_modules/$client add is-odd@3.0.1; grep -q is-number *lock*
        done
        micromamba create --yes --quiet --prefix ./env --channel conda-forge libzlib; \
            ls env/lib/libz.so.1; echo fine";
    in_machine(&host, script);
}

/// Serves the files of a folder at `https://mirror.test`.
fn mirror(host: &mut Host, part: &str) -> RecordingServer {
    let server = serve_files(host.folder("mirror"));
    host.behind_proxy(part, &[("mirror.test", server.port)]);
    server
}

fn serve_files(folder: PathBuf) -> RecordingServer {
    let answer = async move |uri: Uri| match std::fs::read(folder.join(&uri.path()[1..])) {
        Ok(file) => file.into_response(),
        Err(_) => StatusCode::NOT_FOUND.into_response(),
    };
    RecordingServer::serving(axum::Router::new().fallback(answer))
}

/// Makes the files of a registry that has one gem, and prints the host of the usual registry.
const GEM_REGISTRY: &str = r##"
    require "digest"; require "fileutils"; require "rubygems/package"; require "zlib"
    spec = Gem::Specification.new("rake", "13.0.6") { |gem| gem.summary = "a"; gem.authors = ["a"] }
    FileUtils.mkdir_p(%w[gems info quick/Marshal.4.8])
    file = Gem::Package.build(spec, true, false, "gems/rake-13.0.6.gem")
    File.write("info/rake", "---\n13.0.6 |checksum:#{Digest::SHA256.file(file)}\n")
    File.write("versions", "---\nrake 13.0.6 #{Digest::MD5.file("info/rake")}\n")
    File.binwrite("quick/Marshal.4.8/rake-13.0.6.gemspec.rz", Zlib.deflate(Marshal.dump(spec)))
    list = Zlib.gzip(Marshal.dump([["rake", spec.version, "ruby"]]))
    %w[specs latest_specs prerelease_specs].each { |name| File.binwrite("#{name}.4.8.gz", list) }
    print Gem.sources.first.uri.host
"##;

#[test]
#[ignore = "heavy: installs Ruby"]
fn gem_and_bundler_install_by_way_of_their_registrys_index() {
    let mut host = Host::with_agent(&json!({}));
    write(host.project.join("Gemfile"), "");
    write(host.folder("stranger").join("Gemfile"), "");
    write(host.project.join("make.rb"), GEM_REGISTRY);
    let printed = host.sh("ruby make.rb");
    let usual_host = printed.lines().last().unwrap();
    let index = format!("index.{usual_host}");
    let server = serve_files(host.project.clone());
    host.behind_proxy("node", &[(usual_host, server.port), (&index, server.port)]);
    let script = format!(
        "gem install --no-document rake --version 13.0.6
        printf 'source \"https://{usual_host}\"\ngem \"rake\", \"13.0.6\"\n' >Gemfile
        BUNDLE_PATH=here bundle install; echo fine"
    );
    in_machine(&host, &script);
    assert_holds(server.take().concat(), &[&format!("GET {index}/info/rake")]);
}

#[test]
#[ignore = "heavy: installs Go"]
fn go_downloads_from_the_persons_own_proxy() {
    let mut host = with_clients(&[("go-nocgo", GO)], &json!({}));
    let source = host.folder("source");
    let place = host.folder("mirror/example.test/a/@v");
    write(
        source.join("example.test/a@v1.0.0/go.mod"),
        "module example.test/a\n",
    );
    write(
        place.join("v1.0.0.mod"),
        read(source.join("example.test/a@v1.0.0/go.mod")),
    );
    write(place.join("v1.0.0.info"), r#"{"Version":"v1.0.0"}"#);
    let zip = "import sys, zipfile; \
        zipfile.ZipFile(sys.argv[1], 'w').write('example.test/a@v1.0.0/go.mod')";
    host.program("python3")
        .current_dir(&source)
        .args(["-c", zip])
        .arg(place.join("v1.0.0.zip"))
        .run()
        .ok();
    let server = mirror(&mut host, "test-go-nocgo");
    host.env.extend([
        ("GOPROXY", "https://mirror.test".into()),
        ("GOSUMDB", "off".into()),
    ]);
    in_machine(
        &host,
        "mkdir b; cd b; go mod init b; go mod download example.test/a@v1.0.0; echo fine",
    );
    assert_holds(
        server.take().concat(),
        &["GET mirror.test/example.test/a/@v/v1.0.0.zip"],
    );
}

#[test]
#[ignore = "heavy: installs Java, Maven and Gradle"]
fn maven_and_gradle_download_through_the_proxy_and_trust_its_authority() {
    let java = json!({ "JAVA_HOME": "/opt/ahpd/test-gradle/lib/jvm" });
    let mut host = with_clients(&[("maven", MAVEN), ("gradle", GRADLE)], &java);
    let name = "<groupId>g</groupId><artifactId>parent</artifactId><version>1</version>";
    let pom = |rest: &str| {
        format!(
            "<project><modelVersion>4.0.0</modelVersion>{rest}<packaging>pom</packaging></project>"
        )
    };
    write(
        host.folder("mirror").join("g/parent/1/parent-1.pom"),
        pom(name),
    );
    let mirrors =
        "<mirror><id>own</id><url>https://mirror.test</url><mirrorOf>*</mirrorOf></mirror>";
    write(
        host.user.join(".m2/settings.xml"),
        format!("<settings><mirrors>{mirrors}</mirrors></settings>"),
    );
    let server = mirror(&mut host, "test-gradle");
    let child = pom(&format!(
        "<parent>{name}</parent><artifactId>child</artifactId>"
    ));
    let build = r#"repositories { maven { url = "https://mirror.test" } }
        configurations.detachedConfiguration(dependencies.create("g:parent:1@pom")).resolve()"#;
    let script = format!(
        "echo '{child}' >pom.xml; mvn --batch-mode --quiet validate; rm pom.xml
        echo >settings.gradle; echo '{build}' >build.gradle; \
            gradle --no-daemon --quiet help; echo fine"
    );
    in_machine(&host, &script);
    let requests = server.take();
    let downloads = requests
        .iter()
        .filter(|line| *line == "GET mirror.test/g/parent/1/parent-1.pom");
    assert_eq!(downloads.count(), 2);
}

#[test]
#[ignore = "heavy: installs Python"]
fn a_download_waits_for_the_install_of_the_client_that_teaches_its_host() {
    let host = Host::with_agent(&json!({}));
    let usual = "from pip._internal.models.index import PyPI; print(PyPI.simple_url)";
    let index = host.program("python3").args(["-c", usual]).run().ok();
    write(host.folder("stranger").join("requirements.txt"), "six\n");
    // Like a project's wrapper, curl does not wait for the folder's toolchain.
    in_machine(
        &host,
        &format!("curl -fsS -o page {}/six/; echo fine", index.trim()),
    );
}
