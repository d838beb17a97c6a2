//! Markdown, Tab and reasons in the chat.

use serde_json::json;

use crate::run::ASK;
use crate::support::{Host, Tmux, assert_holds, write};

#[test]
fn the_chat_draws_markdown_completes_with_tab_and_takes_a_reason_with_a_no() {
    let host = Host::with_agent(&json!({}));
    write(host.project.join("notes.txt"), "");
    let terminal = Tmux::start(&host, &["up", "mine"]);
    terminal.say(r"for (const c of ['#', '# Pl', 'an\n- use *', '*this*', '* now']) await say(c)");
    assert_holds(terminal.shows("• use this now"), &["\nPlan\n"]);
    terminal.at_prompt();
    for (keys, completed) in [
        (["/di", "Tab"], "> /diff"),
        ([" @no", "Tab"], "/diff @notes.txt"),
    ] {
        terminal.press(&keys);
        terminal.shows(completed);
    }
    terminal.press(&["C-u"]);

    terminal.say(&format!("{}; await cancelled", ASK.replace('\n', "")));
    terminal.shows("Allow?");
    terminal.enter("no, await say('heard ' + 'why')");
    assert_holds(terminal.shows("heard why"), &["told no"]);
}
