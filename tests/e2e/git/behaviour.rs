//! The person's ignore and attribute files, line endings and identity hold in every workspace.

use serde_json::json;

use super::{IDENTITY, as_person, plain_project, project};
use crate::support::{Host, assert_holds, write};

const WORKSPACES: [&str; 2] = ["live", "copy"];

/// Runs a command in this kind of workspace. Returns what it printed, and what the editor was told.
fn sh_in(host: &Host, workspace: &str, command: &str) -> (String, String) {
    let (mut editor, session) = host.session(&["--workspace", workspace]);
    let printed = editor.sh(&session, command);
    let said = editor.said();
    editor.close().ok();
    (printed, said)
}

#[test]
fn what_the_person_ignores_everywhere_is_never_committed() {
    for workspace in WORKSPACES {
        let host = plain_project();
        write(
            host.user.join("more.gitconfig"),
            "[core]\r\nexcludesFile = ~/.gitignore_global\r\n",
        );
        write(
            host.user.join(".gitconfig"),
            format!("{IDENTITY}[include]\npath = more.gitconfig\n"),
        );
        write(host.user.join(".gitignore_global"), "\u{feff}.env\r\n");
        write(host.project.join(".git/info/exclude"), "notes");
        let commit =
            "touch .env notes a; git add -A; git commit -qm all; git show --format= --name-only
            git init -q /tmp/new; cd /tmp/new; touch .env; git status --short";
        let (printed, _) = sh_in(&host, workspace, commit);
        assert_eq!(printed, "a", "{workspace}");
    }
}

#[test]
fn identity_line_endings_and_attributes_are_the_persons_and_credentials_and_programs_are_not() {
    for workspace in WORKSPACES {
        let host = plain_project();
        let project = host.project.display();
        let user = &host.user;
        write(
            user.join("work.gitconfig"),
            "[user]\nemail = work@example.test\n",
        );
        write(user.join(".config/git/attributes"), "*.bin -text\n");
        let settings = "[core]\nautocrlf = input\nsshCommand = canary\n[commit]\ngpgSign\n\
                [user]\nsigningKey = canary
            [credential]\nhelper = canary\n[http]\nextraHeader = canary\n[alias]\n\
                st = status\nrun = !canary
            [url \"https://canary@a.test/\"]\ninsteadOf = a:\n[pull]\nrebase\n";
        let when = format!("[includeIf \"gitdir:{project}/\"]\npath = work.gitconfig\n");
        write(
            user.join(".gitconfig"),
            format!("{IDENTITY}{settings}{when}"),
        );
        as_person(&host, "git remote add origin https://me:canary@a.test/r");

        let script = r"printf 'a\r\n' | tee a.txt > a.bin; git add . 2>/dev/null
            git commit -qm second
            git log -1 --format=%ae; git ls-files --eol a.* | cut -c1-6
            git config pull.rebase; git remote get-url origin
            git st --short; git config --list | grep canary; grep -rl canary .git ~";
        let expected = "work@example.test\ni/crlf\ni/lf  \ntrue\nhttps://a.test/r";
        let (printed, _) = sh_in(&host, workspace, script);
        assert_eq!(printed, expected, "{workspace}");
    }
}

#[test]
fn a_repository_cannot_name_a_file_of_the_hosts_as_its_settings() {
    let host = plain_project();
    write(host.user.join("secret"), "[user]\nname = canary\n");
    as_person(
        &host,
        "git config core.excludesFile ~/secret; git config include.path ~/secret",
    );
    host.run(&["trust", "--remove"]).ok();
    let (printed, _) = sh_in(
        &host,
        "copy",
        "grep -rl canary .git ~; git config user.name",
    );
    assert_eq!(printed, "Host User");
}

#[test]
fn commits_leave_a_hidden_tracked_path_alone_and_the_person_is_warned() {
    for workspace in WORKSPACES {
        let host = project(
            &json!({ "machine": { "hide": ["top.txt", "sub", ".env"] } }),
            &[],
        );
        write(host.project.join(".env"), "secret");
        let commit =
            "touch a; git add -A; git commit -qam second; git show --format= --name-status";
        let (printed, said) = sh_in(&host, workspace, commit);
        assert_eq!(printed, "A\ta", "{workspace}");
        assert_holds(
            said,
            &[
                "Git tracks `top.txt`",
                "Git tracks `sub`",
                "the history shows it",
            ],
        );
        assert_eq!(
            as_person(&host, "git ls-files -v sub top.txt"),
            "H sub/inner.txt\nH top.txt"
        );
    }
}

#[test]
fn a_file_that_the_person_told_git_to_leave_alone_is_left_alone() {
    for workspace in WORKSPACES {
        let host = plain_project();
        let (mut editor, session) = host.session(&["--workspace", workspace]);
        as_person(
            &host,
            "git update-index --assume-unchanged top.txt; echo local > top.txt",
        );
        assert_eq!(editor.sh(&session, "git status --short"), "", "{workspace}");
    }
}

#[test]
fn lfs_files_are_committed_as_pointers_and_their_content_comes_back() {
    for workspace in WORKSPACES {
        let host = plain_project();
        as_person(
            &host,
            "git lfs install; git lfs track '*.big'; echo one > a.big; \
             git add .; git commit -qm lfs",
        );
        let commit = "git status --short; echo two > a.big; git commit -qam second; \
            git cat-file -p :a.big | head -c 7";
        let (printed, _) = sh_in(&host, workspace, commit);
        assert_eq!(printed, "version", "{workspace}");
        if workspace == "live" {
            assert_eq!(
                as_person(
                    &host,
                    "git status --short; rm a.big; git checkout -q .; cat a.big"
                ),
                "two"
            );
            assert_eq!(host.sh("git checkout -q HEAD~ a.big; cat a.big"), "one");
        }
    }
}

#[test]
fn a_filter_that_the_machine_lacks_never_lets_a_file_in_unfiltered() {
    for workspace in WORKSPACES {
        let host = plain_project();
        as_person(
            &host,
            "git config filter.crypt.clean 'tr a-z b-za'; \
                git config filter.crypt.smudge 'tr b-za a-z'
            echo '*.key filter=crypt' > .gitattributes; echo plain > a.key; \
                git add .; git commit -qm key",
        );
        let commit = "echo more | tee -a a.key top.txt b.key >/dev/null; git add b.key 2>/dev/null
            git commit -qam second; git show --format= --name-only";
        let (printed, said) = sh_in(&host, workspace, commit);
        assert_eq!(printed, "top.txt", "{workspace}");
        assert_holds(said, &["filter `crypt` is not in the machine"]);
    }
}
