//! The manual against the code: its links, the names that it cites, and its command pages.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

use std::collections::BTreeSet;
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use pulldown_cmark::{Event, Parser, Tag};
use regex::Regex;

const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");
/// With this variable set, the command pages are written and not compared.
const RENEW: &str = "ACP_RUNNER_RENEW_DOCS";

/// Lists the files with this extension below a folder of the checkout.
fn files_in(folder: &str, extension: &str) -> Vec<PathBuf> {
    walkdir::WalkDir::new(Path::new(CHECKOUT).join(folder))
        .into_iter()
        .map(|entry| entry.unwrap().into_path())
        .filter(|path| path.extension().is_some_and(|found| found == extension))
        .collect()
}

fn pages() -> Vec<PathBuf> {
    let mut pages = files_in("docs", "md");
    pages.extend(["README.md", "CHANGELOG.md"].map(|name| Path::new(CHECKOUT).join(name)));
    pages
}

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(Path::new(CHECKOUT).join(path)).unwrap()
}

/// Returns all the Rust below a folder, with each string that spans lines on one.
fn code_in(folder: &str) -> String {
    let code: String = files_in(folder, "rs").iter().map(read).collect();
    let continuation = Regex::new(r"\\\n *").unwrap();
    continuation.replace_all(&code, "").into_owned()
}

/// Returns the first group of each match.
fn matches<'a>(pattern: &str, text: &'a str) -> Vec<&'a str> {
    let pattern = Regex::new(pattern).unwrap();
    let found = pattern.captures_iter(text);
    found
        .map(|groups| groups.get(1).unwrap().as_str())
        .collect()
}

/// Returns the names that GitHub gives to a page's headings.
fn anchors(page: &Path) -> BTreeSet<String> {
    let anchor = |heading: &str| {
        let mut anchor = heading.to_lowercase().replace(' ', "-");
        anchor.retain(|letter| letter.is_alphanumeric() || letter == '-');
        anchor
    };
    matches(r"(?m)^#+ (.*)", &read(page))
        .into_iter()
        .map(anchor)
        .collect()
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let mut broken = Vec::new();
    for page in pages() {
        for event in Parser::new(&read(&page)) {
            let Event::Start(Tag::Link { dest_url, .. }) = event else {
                continue;
            };
            let (path, anchor) = dest_url.split_once('#').unwrap_or((&dest_url, ""));
            let target = if path.is_empty() {
                page.clone()
            } else {
                page.with_file_name(path)
            };
            let is_found =
                target.exists() && (anchor.is_empty() || anchors(&target).contains(anchor));
            if !is_found {
                broken.push(format!("{}: {dest_url}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn every_test_file_item_and_message_that_is_cited_exists() {
    let code = code_in("runner") + &code_in("tests");
    let mut missing = Vec::new();

    let security = read("docs/reference/security.md");
    let tests = matches(r"`((?:[a-z]+_){3,}[a-z]+)`", &security);
    assert!(!tests.is_empty());
    missing.extend(
        tests
            .into_iter()
            .filter(|test| !code.contains(&format!("fn {test}("))),
    );

    let troubleshooting = read("docs/troubleshooting.md");
    let messages = matches(r"(?m)^\| `([^`]+)` \|", &troubleshooting);
    assert!(!messages.is_empty());
    missing.extend(
        messages
            .into_iter()
            .filter(|message| !code.contains(message)),
    );

    let map: String = files_in("docs/contributing", "md")
        .iter()
        .map(read)
        .collect();
    let exists = |path: &str| {
        let roots = ["", "runner"].map(|root| Path::new(CHECKOUT).join(root));
        roots.iter().any(|root| root.join(path).exists())
    };
    let paths = matches(r"`(\w+/[\w/]+\.(?:rs|txt|toml))`", &map);
    missing.extend(paths.into_iter().filter(|path| !exists(path)));
    let functions = matches(r"`\w+::([a-z_]+)`", &map);
    let is_defined =
        |name: &str| code.contains(&format!("fn {name}")) || code.contains(&format!("pub {name}:"));
    missing.extend(functions.into_iter().filter(|name| !is_defined(name)));

    assert!(missing.is_empty(), "{missing:#?}");
}

/// Returns what `--help` prints for a command, such as `["vault", "set"]`.
fn help(command: &[&str]) -> String {
    let mut runner = Command::new(env!("CARGO_BIN_EXE_acp-runner"));
    let output = runner
        .args(command)
        .arg("--help")
        .env_remove("COLUMNS")
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    let text = String::from_utf8(output.stdout).unwrap();
    let lines: Vec<_> = text.lines().map(str::trim_end).collect();
    lines.join("\n") + "\n"
}

/// Lists the commands that a help text names.
fn commands_in(help: &str) -> Vec<&str> {
    let mut names = matches(r"(?m)^  ([a-z]+)  +[A-Z]", help);
    names.retain(|name| *name != "help");
    names
}

/// Returns a command's help as Markdown, less the options that the first page has.
fn section(heading: &str, command: &[&str]) -> String {
    let common = r"(?m)^ +(-v, --verbose|--engine|-h, --help)\b.*\n(( {10}.*)?\n)*";
    let text = Regex::new(common)
        .unwrap()
        .replace_all(&help(command), "")
        .into_owned();
    let text = text.trim_end().trim_end_matches("Options:").trim_end();
    format!(
        "{heading} acp-runner {}\n\n```text\n{text}\n```\n",
        command.join(" ")
    )
}

/// Returns the name and the text of each command page.
fn command_pages() -> Vec<(String, String)> {
    let overview = help(&[]);
    let mut pages = Vec::new();
    let mut links = Vec::new();
    for name in commands_in(&overview) {
        let mut page = section("#", &[name]);
        for inner in commands_in(&help(&[name])) {
            write!(page, "\n{}", section("##", &[name, inner])).unwrap();
        }
        links.push(format!("[{name}]({name}.md)"));
        pages.push((format!("{name}.md"), page));
    }
    let index = format!(
        "# Commands\n\nThese pages are what `--help` prints. The options at the end of this one \
         work with every command.\n\n{}\n\n```text\n{overview}```\n",
        links.join(",\n")
    );
    pages.push(("README.md".into(), index));
    pages
}

#[test]
fn the_command_pages_are_what_help_prints() {
    let folder = "docs/reference/commands";
    let pages = command_pages();
    for (name, text) in &pages {
        let path = Path::new(CHECKOUT).join(folder).join(name);
        if std::env::var_os(RENEW).is_some() {
            fs::write(&path, text).unwrap();
        }
        assert_eq!(&read(&path), text, "set {RENEW}=1 to write {name} again");
    }
    assert_eq!(
        files_in(folder, "md").len(),
        pages.len(),
        "a page has no command"
    );
}
