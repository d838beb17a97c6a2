use std::path::Path;

use super::version::Range;
use super::*;

fn scan_of(files: &[(&str, &str)], below: &str) -> (Scan, tempfile::TempDir) {
    let top = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = top.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    (
        Scan::of(
            &top.path().canonicalize().unwrap().join(below),
            Path::new("/nobody"),
        ),
        top,
    )
}

/// Returns the tools that are found, each as `FOLDER:TOOL=VERSION`.
fn found_in(files: &[(&str, &str)], below: &str) -> String {
    let (scan, top) = scan_of(files, below);
    assert_eq!(scan.problems, [""; 0]);
    let top = top.path().canonicalize().unwrap().join(below);
    let each = scan.found.iter().map(|found| {
        let folder = found.folder.strip_prefix(&top).unwrap().display();
        format!("{folder}:{}", found.wanted)
            .trim_start_matches(':')
            .to_owned()
    });
    each.collect::<Vec<_>>().join(" ")
}

#[test]
fn version_files_are_read_as_people_write_them() {
    for (file, text, expected) in [
        (
            ".python-version",
            "\u{feff}# ours\r\n3.11.4\r\n3.10\r\n",
            "python=3.11.4",
        ),
        (".python-version", "pypy3.10-7.3.12", "python=3.10"),
        (".python-version", "system\n", "python=3.13"),
        (
            "pyproject.toml",
            "[project]\nrequires-python = '>=3.8'",
            "python=3.13",
        ),
        (
            "pyproject.toml",
            "[project]\nrequires-python = '>= 3.8, <3.12'\n[tool.uv]",
            "python=3.11 uv",
        ),
        (
            "pyproject.toml",
            "[tool.poetry.dependencies]\npython = '~3.10'",
            "poetry python=3.10",
        ),
        (
            "setup.py",
            "setup(python_requires='>=2.7, !=3.0.*, <4')",
            "python=3.13",
        ),
        (
            "Pipfile",
            "[requires]\npython_version = \"3.9\"",
            "pipenv python=3.9",
        ),
        ("requirements-dev.txt", "", "python=3.13"),
        (".nvmrc", "v20.11.0\n", "node=20.11.0"),
        (".nvmrc", "lts/Iron", "node=20"),
        (".nvmrc", "lts/*", "node=24"),
        (
            "package.json",
            r#"{"engines": {"node": "18.x"}}"#,
            "node=18",
        ),
        (
            "package.json",
            r#"{"engines": {"node": "^18.17 || ^20.3"}}"#,
            "node=20",
        ),
        (
            "package.json",
            r#"{"packageManager": "pnpm@9.1.0+sha512.77"}"#,
            "node=24 pnpm=9.1.0",
        ),
        ("yarn.lock", "# yarn lockfile v1\n", "yarn=1"),
        ("yarn.lock", "__metadata:\r\n  version: 8\r\n", "yarn=4"),
        ("pnpm-lock.yaml", "lockfileVersion: '6.0'", "pnpm=8"),
        ("bun.lock", "", "bun"),
        (
            "rust-toolchain.toml",
            "[toolchain]\nchannel = \"1.82.0\"",
            "rust=1.82.0",
        ),
        (
            "rust-toolchain",
            "[toolchain]\nchannel = '1.75'",
            "rust=1.75",
        ),
        ("rust-toolchain", "stable\n", "rust=1.96"),
        (
            "Cargo.toml",
            "[package]\nrust-version = '1.60'",
            "rust=1.96",
        ),
        (
            "Cargo.toml",
            "[package]\nrust-version.workspace = true",
            "rust=1.96",
        ),
        ("go.mod", "module a\r\n\r\ngo 1.22.3\r\n", "go=1.22"),
        ("go.mod", "go 1.13 // old", "go=1.21"),
        ("go.mod", "go 1.22\ntoolchain go1.23.4", "go=1.23.4"),
        (".java-version", "1.8", "java=8"),
        (
            ".sdkmanrc",
            "# ours\njava=17.0.9-tem\nmaven=3.8.7",
            "java=17.0.9 maven=3.8.7",
        ),
        (
            "pom.xml",
            "<source>${v}</source><java.version>1.8</java.version>",
            "java=17 maven=3.9",
        ),
        (
            "build.gradle.kts",
            "kotlin { jvmToolchain(11) }",
            "gradle java=11",
        ),
        (".ruby-version", "ruby-3.2.2", "ruby=3.2.2"),
        ("Gemfile", "ruby '~> 3.1.0'", "ruby=3.1"),
        (
            "composer.json",
            r#"{"require": {"php": "^7.4|^8.0"}}"#,
            "php=8.5",
        ),
        (
            "global.json",
            r#"{ /* ours */ "sdk": {"version": "8.0.100"}}"#,
            "dotnet=8.0.100",
        ),
        (
            "A.csproj",
            "<TargetFrameworks>net6.0;net8.0</TargetFrameworks>",
            "dotnet=8",
        ),
        (
            "CMakeLists.txt",
            "cmake_minimum_required(VERSION 3.10...3.20)",
            "cmake=3.31",
        ),
        (
            ".tool-versions",
            "nodejs 20.1.0 18 # ours\rgolang\t1.24\r\nterraform 1",
            "go=1.24 node=20.1.0 terraform=1",
        ),
        (
            "mise.toml",
            "[tools]\npython = ['3.12']\nnode = { version = '22' }\ngo = '{{exec(command=\"1\")}}'",
            "go=1.26 node=22 python=3.12",
        ),
        (
            ".devcontainer.json",
            r#"{"image": "r.test/devcontainers/python:1-3.12-bookworm"}"#,
            "python=3.12",
        ),
        (
            ".devcontainer.json",
            r#"{"image": "r.test/devcontainers/rust:1"}"#,
            "rust=1.96",
        ),
        (
            ".devcontainer/devcontainer.json",
            concat!(
                r#"{"image": "golang:1.22-bookworm", "#,
                r#""features": {"r.test/features/node:1": {"version": "20"},},}"#,
            ),
            "go=1.22 node=20",
        ),
    ] {
        assert_eq!(found_in(&[(file, text)], ""), expected, "{file}: {text}");
    }
}

#[test]
fn a_monorepos_folders_keep_the_version_above_them_unless_it_will_not_do() {
    let files = [
        (".git/HEAD", ""),
        (".nvmrc", "20.11.0"),
        (".devcontainer.json", r#"{"image": "python:3.11"}"#),
        ("apps/web/package.json", r#"{"engines": {"node": ">=18"}}"#),
        ("apps/old/package.json", r#"{"engines": {"node": "16"}}"#),
        ("apps/web/node_modules/a/go.mod", ""),
        (
            "services/billing/api/pyproject.toml",
            "project.requires-python = '>=3.12'",
        ),
    ];
    let all = "node=20.11.0 python=3.11 apps/old:node=16 services/billing/api:python=3.12";
    assert_eq!(found_in(&files, ""), all);
    assert_eq!(found_in(&files, "apps/web"), "node=20.11.0");
}

#[test]
fn a_hostile_file_names_nothing_but_numbers() {
    let files = [
        (
            ".python-version",
            "--channel=https://evil.test evil::python=3.9[build=x]; rm -rf /",
        ),
        (
            ".tool-versions",
            "evil 1.0\n--flag 2\nnodejs ref:$(id)\nruby 99999999999999999999",
        ),
        (
            "mise.toml",
            "[tools]\n'conda:evil' = '1'\n[env]\n_.source = 'x.sh'",
        ),
        ("package.json", "{"),
    ];
    let (scan, _top) = scan_of(&files, "");
    let found: Vec<_> = scan
        .found
        .iter()
        .map(|found| found.wanted.to_string())
        .collect();
    assert_eq!(found, ["node=24", "python=3.9", "ruby=3.4"]);
    let problems = scan.problems.concat();
    assert!(problems.contains("package.json") && problems.contains("names no version of node"));
    assert!(!problems.contains("$(id)"));
    for text in [
        "-c", "a::b", "a b", "./a", "a>=1", "a=1;b", "a=", "a.conda", "http://a",
    ] {
        assert!(text.parse::<Wanted>().is_err(), "{text}");
    }
    assert_eq!(
        "NodeJS==20.*".parse::<Wanted>().unwrap().to_string(),
        "node=20"
    );
}

#[test]
fn no_link_leads_out_of_the_folder_and_no_pipe_blocks() {
    let (_, top) = scan_of(&[("secret", "3.8"), ("project/versions/node", "20")], "");
    let project = top.path().canonicalize().unwrap().join("project");
    std::os::unix::fs::symlink("../secret", project.join(".python-version")).unwrap();
    std::os::unix::fs::symlink("versions/node", project.join(".nvmrc")).unwrap();
    let made = std::process::Command::new("mkfifo")
        .arg(project.join(".ruby-version"))
        .status();
    assert!(made.unwrap().success());
    let scan = Scan::of(&project, Path::new("/nobody"));
    assert_eq!(
        scan.found
            .iter()
            .map(|found| found.wanted.title())
            .collect::<Vec<_>>(),
        ["node 20"]
    );
    assert!(scan.problems.concat().contains("leads out of the folder"));
}

#[test]
fn a_range_gives_the_usual_version_or_the_nearest_that_it_admits() {
    for (range, usual, expected) in [
        ("<=3.11", "3.13", "3.11"),
        ("<3.12.0", "3.13", "3.11"),
        (">=3.14.1", "3.13", "3.14"),
        (">=3.13.2,<3.14", "3.13", "3.13"),
        ("~=3.10.2", "3.13", "3.10"),
        ("~=3.10", "3.13", "3.13"),
        ("~18.17.0", "24", "18.17"),
        ("~26.1.0", "24", "26.1"),
        ("16 - 20", "24", "20"),
        (">=18.0.0-0", "24", "24"),
        ("18 || 26", "24", "18"),
        ("<0", "24", "24"),
    ] {
        let chosen = Range::parse(range).unwrap().choose(&usual.parse().unwrap());
        assert_eq!(chosen.to_string(), expected, "{range}");
    }
}

#[test]
fn the_nearest_version_is_of_the_same_line_if_there_is_one() {
    let existing = [
        "2.7.18",
        "3.9.2",
        "3.9.18",
        "3.11.3",
        "3.11.9",
        "3.11.14",
        "3.12.0rc1",
    ];
    for (asked, expected) in [
        ("3.11.4", "3.11.9"),
        ("3.11.20", "3.11.14"),
        ("3.10", "3.11.14"),
        ("3.12", "3.11.14"),
        ("1", "2.7.18"),
    ] {
        assert_eq!(
            asked.parse::<Version>().unwrap().nearest(existing),
            Some(expected),
            "{asked}"
        );
    }
}

#[test]
fn the_table_is_whole_and_its_node_is_the_agents() {
    for tool in TABLE.tools.values() {
        assert!(
            tool.needs
                .iter()
                .chain(&tool.for_root)
                .all(|name| TABLE.tools.contains_key(name))
        );
        for pattern in tool
            .versions
            .iter()
            .filter_map(|source| source.pattern.as_deref())
        {
            assert_eq!(reader::compiled(pattern).captures_len(), 2, "{pattern}");
        }
    }
    let node = format!("version = \"{}.", Wanted::usual("node").series());
    assert!(include_str!("../../../parts/node/part.toml").contains(&node));
}

#[test]
fn a_folder_that_is_remembered_is_read_again_once_it_changes() {
    let (_, top) = scan_of(&[("api/notes", "")], "");
    let top = top.path().canonicalize().unwrap();
    let tools = || Scan::of(&top, Path::new("/nobody")).found.len();
    std::thread::sleep(listing::TICK);
    assert_eq!(tools(), 0);
    std::fs::write(top.join("api/.python-version"), "3.11").unwrap();
    assert_eq!(tools(), 1);
}

#[test]
fn the_tools_that_a_project_declares_are_found_or_named() {
    let mise = "[tools]\njust = '1.40'\n'aqua:koalaman/shellcheck' = 'latest'";
    assert_eq!(found_in(&[("mise.toml", mise)], ""), "just=1.40 shellcheck");
    let uv = "[tool.uv]\nrequired-version = '==0.8.4'";
    assert_eq!(
        found_in(&[("pyproject.toml", uv)], ""),
        "python=3.13 uv=0.8.4"
    );
    let browser = r#"{"devDependencies": {"@playwright/test": "1"}}"#;
    assert_eq!(
        found_in(&[("package.json", browser)], ""),
        "chromium node=24"
    );

    let (scan, _top) = scan_of(
        &[
            (".tool-versions", "elixir 1.18\njq 1.7\n"),
            ("mise.toml", "[tools]\n'npm:prettier' = '3'"),
            (
                "package.json",
                r#"{"packageManager": "npm@10.2.0+sha512.abc"}"#,
            ),
        ],
        "",
    );
    let problems = scan.problems.join("\n");
    for named in [
        "`npm:prettier`, `elixir`, which",
        "`npm@10.2.0`",
        "corepack enable npm",
    ] {
        assert!(problems.contains(named), "{problems}");
    }
}

#[test]
fn rusts_targets_and_components_are_packages_of_its_set_and_name_no_other() {
    let file = "[toolchain]\nchannel = '1.90'\ntargets = ['wasm32-wasip1', 'a --channel b']\n\
        components = ['clippy', 'rust-src', 'miri', 'python']";
    let (scan, _top) = scan_of(
        &[("rust-toolchain.toml", file), ("inner/Cargo.toml", "")],
        "",
    );
    let [DetectedTool { wanted, .. }] = &scan.found[..] else {
        panic!("{:?}", scan.found);
    };
    assert_eq!(
        wanted.to_string(),
        "rust=1.90+rust-src+rust-std-wasm32-wasip1"
    );
    assert_eq!(wanted.to_string().parse().as_ref(), Ok(wanted));
    assert_eq!(scan.problems.len(), 3, "{:?}", scan.problems);
}

#[test]
fn a_missing_commands_hint_names_its_real_package() {
    let hints = hints::by_command();
    for (command, advice) in [
        ("redis-cli", "install -y redis-tools`"),
        ("wget", "install -y wget`"),
        ("cargo", "`--tool rust`"),
        ("systemctl", "sudo service"),
    ] {
        assert!(hints[command].contains(advice), "{command}");
    }
}
