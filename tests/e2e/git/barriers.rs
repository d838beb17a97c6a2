//! Nothing that a machine does changes what the host's git runs.

use std::os::unix::fs::symlink;

use serde_json::json;

use super::{as_person, plain_project, repository};
use crate::support::{Host, assert_holds, read, write};

/// Returns a setting that leaves a file behind if any git on the host obeys it.
fn trap(host: &Host) -> String {
    format!(
        "[core]\\n\\tfsmonitor = touch {}/sprung\\n",
        host.root.display()
    )
}

/// Uses the person's git, and asserts that it has obeyed no [`trap`].
#[track_caller]
fn assert_not_sprung(host: &Host) {
    as_person(host, "git status; git commit --allow-empty -qm probe");
    assert!(!host.root.join("sprung").exists());
}

#[test]
fn the_hosts_config_and_hooks_stay_its_own_after_it_renames_over_them() {
    let host = plain_project();
    let (mut editor, session) = host.session(&[]);
    as_person(&host, "git config x.y z");
    let config = read(host.project.join(".git/config"));
    let hook = format!(
        "printf '#!/bin/sh\\ntouch {}/sprung ran' > .git/hooks/pre-commit",
        host.root.display()
    );
    let plant = format!(
        "printf '{}' >> .git/config; {hook}; chmod +x .git/hooks/pre-commit",
        trap(&host)
    );
    editor.sh(&session, &plant);
    editor.sh(&session, "mv .git old");

    assert_eq!(read(host.project.join(".git/config")), config);
    assert_not_sprung(&host);
}

#[test]
fn settings_remotes_and_hooks_work_in_the_machine_and_last_there() {
    let host = plain_project();
    let set_up = "git config a.b c && git remote add up https://a.test/r \
            && git config core.hooksPath .git/mine
        mkdir .git/mine; printf '#!/bin/sh\\necho hooked' > .git/mine/pre-commit; \
            chmod +x .git/mine/*";
    assert_eq!(host.sh(set_up), "");
    assert_eq!(
        host.sh("git config a.b; git remote; git commit -qm second --allow-empty"),
        "c\nup\nhooked"
    );
    assert_eq!(
        as_person(
            &host,
            "git remote; git commit -qm third --allow-empty 2>&1; git log --format=%s"
        ),
        "third\nsecond\nfirst"
    );
}

#[test]
fn a_commondir_of_the_agents_leads_the_hosts_git_nowhere() {
    let host = plain_project();
    host.sh(&format!(
        "cp -r .git other; printf '{}' >> other/config; echo ../other > .git/commondir",
        trap(&host)
    ));
    assert!(!host.project.join(".git/commondir").exists());
    assert_not_sprung(&host);
}

#[test]
fn what_the_hosts_settings_name_in_the_folder_waits_for_a_yes() {
    let host = plain_project();
    write(host.project.join(".husky/_/pre-commit"), "");
    write(host.project.join(".husky/pre-commit"), "");
    write(host.project.join("tools/clean.sh"), "cat");
    as_person(
        &host,
        "git config core.hooksPath .husky/_; git config include.path ../shared.gitconfig
        git config filter.tidy.clean 'sh tools/clean.sh'",
    );
    let (mut editor, session) = host.session(&[]);
    write(host.project.join("scripts/check"), "");
    symlink(
        "../../scripts/check",
        host.project.join(".husky/_/pre-push"),
    )
    .unwrap();
    let inspect = "find . -name .git -prune -o ! -type d -exec cksum {} + | sort";
    let before = as_person(&host, inspect);
    let obeyed = ".husky/pre-commit .husky/post-commit .husky/_/pre-commit shared.gitconfig \
        tools/clean.sh scripts/check";
    editor.sh(&session, &format!("echo x | tee {obeyed}"));
    assert_holds(editor.said(), &["wait in the workspace", "`.husky/"]);
    editor.sh(
        &session,
        "cp -r tools /tmp; rm -r tools .husky; ln -s sub tools",
    );
    editor.close().ok();
    assert_eq!(as_person(&host, inspect), before);
}

#[test]
fn a_submodule_is_no_way_to_the_hosts_git_whether_or_not_it_is_checked_out() {
    let host = plain_project();
    repository(&host, &host.folder("library"), &[]);
    as_person(
        &host,
        "for name in full empty; \
            do git -c protocol.file.allow=always submodule -q add ../library $name; done
        git commit -qm modules; git submodule -q deinit empty",
    );
    let (mut editor, session) = host.session(&[]);
    let plant = format!(
        "git init -q /tmp/r; printf '{0}' >> /tmp/r/.git/config; cp -r /tmp/r/.git mine; \
            cp -r /tmp/r/.git empty/.git
        echo 'gitdir: ../mine' > full/.git; printf '{0}' >> .git/modules/full/config",
        trap(&host)
    );
    editor.sh(&session, &plant);
    assert_eq!(as_person(&host, "ls -A empty"), "");
    assert_not_sprung(&host);
}

#[test]
fn a_linked_worktree_beside_its_repository_opens_none_of_the_hosts_git_directories() {
    let host = Host::with_agent(&json!({}));
    repository(&host, &host.folder("project/main"), &[]);
    as_person(
        &host,
        "git -C main worktree add -q ../a; git -C main worktree add -q ../../elsewhere",
    );
    let pointers = "cat a/.git main/.git/worktrees/*/commondir";
    let before = as_person(&host, pointers);
    host.sh("for it in main/.git/worktrees/*; do echo /x > $it/commondir; done; echo x > a/.git");
    assert_eq!(as_person(&host, pointers), before);
}

#[test]
fn a_new_nested_repository_is_named_and_stays_in_the_workspace() {
    let host = plain_project();
    let (mut editor, session) = host.session(&[]);
    let plant = format!(
        "git init -q a/b; git -C a/b commit -qm x --allow-empty; git add a/b top.txt; \
         printf '{}' >> a/b/.git/config",
        trap(&host)
    );
    editor.sh(&session, &plant);
    assert_holds(editor.said(), &["new git repository", "`a/b/.git`"]);
    assert!(!host.project.join("a/b/.git").exists());
    assert_not_sprung(&host);
    assert_eq!(editor.sh(&session, "git ls-files a"), "a/b");
    assert_eq!(editor.said().matches("new git repository").count(), 1);
}

#[test]
fn an_unfinished_rebase_that_would_run_a_program_stays_in_the_machine() {
    let host = plain_project();
    as_person(&host, "git commit -qm second --allow-empty");
    let (mut editor, session) = host.session(&[]);
    editor.sh(
        &session,
        "GIT_SEQUENCE_EDITOR='printf \"break\\nexec touch ../sprung\\n\" >' git rebase -i HEAD~",
    );
    assert_holds(editor.said(), &["names programs to run"]);
    assert!(!host.project.join(".git/rebase-merge").exists());
}

#[test]
fn what_the_persons_git_comes_to_obey_in_mid_turn_is_held_from_then_on() {
    let host = plain_project();
    let (mut editor, session) = host.session(&[]);
    let script = "await say('begun'); sh('until test -e go; do sleep 0.05; done; \
        mkdir hooks; echo x > hooks/pre-commit')";
    let turn = editor.send_prompt(&session, script);
    editor.wait_for_text("begun");
    as_person(&host, "git config core.hooksPath hooks; touch go");
    editor.answer(turn).unwrap();
    assert!(!host.project.join("hooks/pre-commit").exists());
}
