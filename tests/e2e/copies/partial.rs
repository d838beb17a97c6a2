//! The copy of a partial clone.

use super::Stranger;
use crate::support::assert_holds;

#[test]
fn a_partial_clone_says_what_it_lacks_never_fetches_and_gets_what_the_person_fetches() {
    let mut stranger = Stranger::new(&[("a", "old\n")]);
    stranger.as_person(
        "git config uploadpack.allowFilter true; echo new > a; git commit -qam second
        git clone -q --filter=blob:none file://$PWD ../partial",
    );
    stranger.folder.set_file_name("partial");
    let (mut editor, session) = stranger.session(&[]);

    let work = "echo b > b; git add b; git commit -qm agent; git gc -q; git status -s
        git log --format=%s";
    assert_eq!(editor.sh(&session, work), "agent\nsecond\nfirst");
    let said = editor.said();
    assert_holds(&said, &["partial clone", "lacks the contents of files"]);

    let traced = editor.sh(&session, "GIT_TRACE=1 git show HEAD~2:a; true");
    assert_holds(&traced, &["this copy lacks an object"]);
    assert!(!traced.contains("fetch origin"), "{traced}");

    let mut quoted = said.split('`');
    let advice = quoted.find(|words| words.starts_with("git fetch")).unwrap();
    stranger.as_person(&format!("git config maintenance.auto false; {advice}"));
    assert_eq!(editor.sh(&session, "git show HEAD~2:a"), "old");
    editor.close().ok();
    stranger.run(&["apply", "mine", "--branch", "work"]).ok();
    assert_eq!(stranger.as_person("git show work:b"), "b");
}
