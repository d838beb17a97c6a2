//! Projects pass their own tests in an untrusted folder, with nothing set but `--allow @packages`.

use std::path::Path;

use serde_json::json;

use super::project;
use crate::support::{Host, RealAgent, Run, Step, assert_holds, merged, model, read};

const PYTHON: [(&str, &str); 4] = [
    (".python-version", "3.12\n"),
    ("requirements.txt", "pytest==8.3.4\n"),
    (".gitignore", ".venv\n"),
    (
        "test_a.py",
        "import sys\ndef test_version():\n    assert sys.version_info[:2] == (3, 12)\n",
    ),
];

/// Runs a script in `folder`, asserts that all of it succeeds, and returns what it printed.
#[track_caller]
fn passes(host: &Host, folder: &Path, script: &str) -> String {
    let mut editor = host.up(&["mine", "--allow", "@packages", "--no-ask"]);
    let session = editor.open(folder);
    let printed = editor.sh(&session, &format!("set -e; {script}; echo; echo fine"));
    let stderr = editor.close().stderr;
    assert!(printed.ends_with("fine"), "{printed}\n{stderr}");
    printed
}

/// Does as [`passes`] does, on a new host and in a new folder with these files.
#[track_caller]
fn project_passes(files: &[(&str, &str)], script: &str) -> String {
    let host = Host::with_agent(&json!({}));
    passes(&host, &project(&host, "stranger", files), script)
}

#[test]
#[ignore = "heavy: installs Python"]
fn a_real_agent_passes_a_python_projects_tests() {
    let host = Host::new();
    let model = model();
    let agent = RealAgent::GOOSE;
    // With no row, it is allowed no vendor's host.
    let env = json!({
        "GOOSE_PROVIDER": "openai",
        "GOOSE_MODEL": "scripted",
        "OPENAI_HOST": model.url(),
    });
    let machine = json!({ "part": agent.id });
    host.record(
        "real",
        &json!({ "command": "goose", "args": ["acp"], "env": env, "machine": machine }),
    );
    let folder = project(&host, "stranger", &PYTHON);
    let script = "python -m venv .venv && .venv/bin/pip install -qr requirements.txt \
        && .venv/bin/pytest -q >result";
    model.script(
        "run the tests",
        vec![agent.shell(script), Step::Say("done".into())],
    );
    let port = model.port.to_string();
    let flags = ["--allow", "@packages", "--mode", "unrestricted", "--apply"];
    let flags = [&flags[..], &["--port", &port]].concat();
    host.runner(["run", "real", "run the tests"])
        .args(flags)
        .current_dir(&folder)
        .run()
        .ok();
    assert_holds(read(folder.join("result")), &["1 passed"]);
    assert_eq!(folder.read_dir().unwrap().count(), PYTHON.len() + 1);
}

#[test]
#[ignore = "heavy: installs Python, uv and Poetry"]
fn python_projects_pass_with_pip_uv_and_poetry() {
    let host = Host::with_agent(&json!({}));
    let head = "[project]\nname = 'a'\nversion = '1'\nrequires-python = '>=3.10'\n\
        dependencies = ['pytest==8.3.4']\n";
    for (name, tail, script) in [
        ("pip", "", "pip install -qr requirements.txt; pytest"),
        ("uv", "[tool.uv]\npackage = false", "uv run pytest"),
        (
            "poetry",
            "[tool.poetry]\npackage-mode = false",
            "poetry install; poetry run pytest",
        ),
    ] {
        let manifest = format!("{head}{tail}");
        let files = [&PYTHON[..], &[("pyproject.toml", &manifest)]].concat();
        assert_holds(
            passes(&host, &project(&host, name, &files), script),
            &["1 passed"],
        );
    }
}

#[test]
#[ignore = "heavy: installs Node, pnpm, Yarn and Bun"]
fn node_projects_pass_with_npm_pnpm_yarn_and_bun() {
    let host = Host::with_agent(&json!({}));
    let test = "require('assert')(require('is-number')(1) && process.version.startsWith('v22.'))";
    for (client, more) in [
        ("npm", json!({})),
        ("pnpm", json!({ "packageManager": "pnpm@10.13.1" })),
        ("yarn", json!({ "packageManager": "yarn@1.22.22" })),
        ("bun", json!({ "packageManager": "bun@1.3" })),
    ] {
        let usual = json!({
            "engines": { "node": "^22" },
            "dependencies": { "is-number": "7.0.0" },
            "scripts": { "test": "node test.js" },
        });
        let manifest = merged(usual, &more).to_string();
        let folder = project(
            &host,
            client,
            &[("package.json", &manifest), ("test.js", test)],
        );
        passes(
            &host,
            &folder,
            &format!("{client} install; {client} run test; test ! -e .pnpm-store"),
        );
    }
}

#[test]
#[ignore = "heavy: installs Rust and a C compiler"]
fn a_rust_project_passes_and_its_caches_last() {
    let host = Host::with_agent(&json!({}));
    let files = [
        (
            "Cargo.toml",
            "[package]\nname = 'a'\nedition = '2021'\n[dependencies]\nitoa = '=1.0.11'",
        ),
        ("rust-toolchain.toml", "[toolchain]\nchannel = '1.90'"),
        (
            "src/lib.rs",
            "#[test] fn a() { assert_eq!(itoa::Buffer::new().format(7), \"7\") }",
        ),
    ];
    let folder = project(&host, "stranger", &files);
    assert_holds(
        passes(&host, &folder, "rustc -V; cargo test; cargo clippy"),
        &["rustc 1.90.", "1 passed"],
    );
    assert!(!passes(&host, &folder, "cargo test --offline").contains("Compiling"));
}

#[test]
#[ignore = "heavy: installs Go and a C compiler"]
fn a_go_project_in_a_subfolder_passes() {
    let test = "package a\nimport (\"net\"; \"testing\")\n\
        func TestA(t *testing.T) { if Seven() != 7 || net.ParseIP(\"::1\") == nil { t.Fail() } }";
    let source = "package a\n// static int seven() { return 7; }\nimport \"C\"\n\
        func Seven() int { return int(C.seven()) }";
    let files = [
        ("api/go.mod", "module example.test/a\n\ngo 1.24.0\n"),
        ("api/a.go", source),
        ("api/a_test.go", test),
    ];
    assert_holds(
        project_passes(&files, "cd api; go version; go test ./..."),
        &["go1.24.", "ok "],
    );
}

#[test]
#[ignore = "heavy: installs Java, Maven and Gradle"]
fn a_java_project_passes() {
    let build = "plugins { id 'java' }\n\
            java { toolchain { languageVersion = JavaLanguageVersion.of(17) } }
        tasks.register('verify', JavaExec) { classpath = sourceSets.main.runtimeClasspath; \
            mainClass = 'A' }";
    let source = concat!(
        "class A { public static void main(String[] a) { ",
        r#"System.out.println("passed on " + Runtime.version().feature()); } }"#,
    );
    let pom = "<project><modelVersion>4.0.0</modelVersion><groupId>g</groupId>\
        <artifactId>a</artifactId><version>1</version></project>";
    let files = [
        ("settings.gradle", ""),
        ("build.gradle", build),
        ("src/main/java/A.java", source),
        ("pom.xml", pom),
        (".java-version", "17"),
    ];
    let printed = project_passes(&files, "gradle --no-daemon verify; mvn -B -V validate");
    assert_holds(printed, &["passed on 17", "Java version: 17."]);
}

#[test]
#[ignore = "heavy: installs a C compiler and CMake"]
fn c_and_cpp_projects_pass_with_make_and_cmake_and_a_named_library() {
    let host = Host::with_agent(&json!({ "machine": { "tools": ["yaml"] } }));
    let lists = "cmake_minimum_required(VERSION 3.1)\nproject(a CXX)\nadd_executable(b b.cpp)\n\
        enable_testing()\nadd_test(b b)";
    let files = [
        ("Makefile", "LDLIBS = -lz -lyaml\ntest: a\n\t./a"),
        (
            "a.c",
            "#include <yaml.h>\n#include <zlib.h>\n\
             int main() { return !zlibVersion() || !yaml_get_version_string(); }",
        ),
        ("CMakeLists.txt", lists),
        (
            "b.cpp",
            "#include <iostream>\nint main() { std::cout << std::string(\"b\"); }",
        ),
    ];
    let script = "make test; cmake -B build; cmake --build build; ctest --test-dir build";
    assert_holds(
        passes(&host, &project(&host, "stranger", &files), script),
        &["100% tests passed"],
    );
}

#[test]
#[ignore = "heavy: installs Ruby, PHP and .NET"]
fn ruby_php_and_dotnet_projects_run() {
    let app = concat!(
        r#"<Project Sdk="Microsoft.NET.Sdk"><PropertyGroup>"#,
        "<OutputType>Exe</OutputType><TargetFramework>net8.0</TargetFramework>",
        "</PropertyGroup></Project>",
    );
    let files = [
        ("rb/Gemfile", "ruby '~> 3.3.0'"),
        ("rb/extconf.rb", "require 'mkmf'; create_makefile 'a'"),
        (
            "rb/a.c",
            "#include <ruby.h>\nvoid Init_a() { rb_define_global_const(\"SEVEN\", INT2FIX(7)); }",
        ),
        ("php/composer.json", r#"{"require": {"php": "~8.1.0"}}"#),
        ("cs/a.csproj", app),
        (
            "cs/a.cs",
            "System.Console.WriteLine(\"dotnet \" + System.Environment.Version);",
        ),
    ];
    let script = r#"cd rb; bundle install --local; ruby extconf.rb; make
        bundle exec ruby -I. -ra -e 'puts "ruby #{RUBY_VERSION} #{SEVEN}"'
        cd ../php; php -r 'echo "php ", PHP_VERSION;'; cd ../cs; dotnet run"#;
    assert_holds(
        project_passes(&files, script),
        &["ruby 3.3.", "php 8.1.", "dotnet 8."],
    );
}
