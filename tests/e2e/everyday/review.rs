//! `acp-runner review`

use super::{stranger, work};
use crate::support::{Host, Tmux, assert_holds, read, wait_until};

/// Returns two lines that are far enough apart to be a hunk each.
fn spaced(first: &str, last: &str) -> String {
    format!("{first}\n{}{last}\n", ".\n".repeat(10))
}

fn three_tasks() -> Host {
    let host = stranger(&[("a", &spaced("top", "bottom"))]);
    let both = "sed -i 's/top/TOP/; s/bottom/BOTTOM/' a; echo scratch >b";
    work(
        &host,
        "first",
        both,
        "\x1b]0;owned\x07Both ends are mended.",
    )
    .ok();
    work(&host, "second", "sed -i s/top/summit/ a", "Only the top.").ok();
    let committed = format!("{both}; git add -A; git commit -qm both");
    work(&host, "third", &committed, "").ok();
    host
}

#[test]
fn three_tasks_are_compared_parted_commented_on_and_taken() {
    let host = three_tasks();
    let terminal = Tmux::start(&host, &["review"]);
    terminal.shows_all(&[
        "Both ends are mended.",
        "first (mine): done",
        "third (mine)",
        "\\x1b]0;owned",
        "[x] M a",
    ]);

    terminal.press(&["j", "v"]);
    terminal.shows_all(&["+summit", "+TOP", "second (mine): a"]);
    // The second hunk of `a`, and all of `b`.
    terminal.press(&["v", "v", "n", "Space", "Left", "j", "Space", "k"]);
    terminal.shows("[~] M a");
    terminal.press(&["a", "y"]);
    terminal.shows_all(&["Applied 1 file.", "[ ] M a", "[ ] A b"]);
    assert_eq!(read(host.project.join("a")), spaced("TOP", "bottom"));
    assert!(!host.project.join("b").exists());

    terminal.press(&["Tab", "Enter", "j", "j", "j", "c"]);
    terminal.enter("Say peak");
    terminal.shows("» Say peak");
    terminal.press(&["q"]);
    terminal.shows("lose the comments");
    terminal.press(&["n", "s"]);
    terminal.shows("Sent 1 comment.");
    let last_turn = || host.run(&["log", "second", "--json"]).json()[1].clone();
    wait_until("the agent has the comment", || {
        last_turn()["endedAt"].is_string()
    });
    assert_holds(
        last_turn()["prompt"].as_str().unwrap(),
        &["a:1\n> +summit\nSay peak"],
    );

    terminal.press(&["Tab", "Space", "b"]);
    terminal.enter("lower-end");
    terminal.shows("branch lower-end has 1 new commit");
    assert_eq!(
        host.git(&host.project, &["show", "lower-end:a"]),
        spaced("top", "BOTTOM")
    );
    let history = host.git(&host.project, &["log", "--patch", "--format=", "lower-end"]);
    assert!(!history.contains("TOP"), "{history}");
    terminal.enter("");
    terminal.shows("q quit");
    terminal.press(&["q"]);
    terminal.shows("[exit 0]");
}

#[test]
#[ignore = "heavy: changes 10,000 files"]
fn the_last_of_ten_thousand_files_is_one_key_away() {
    let host = stranger(&[]);
    work(
        &host,
        "many",
        "for n in $(seq 10001 20000); do echo line $n >f$n; done",
        "",
    )
    .ok();
    let terminal = Tmux::start(&host, &["review"]);
    terminal.shows("10000 files");
    terminal.press(&["G"]);
    terminal.shows("+line 20000");
    terminal.press(&["k"; 200]);
    terminal.shows("+line 19800");
}
