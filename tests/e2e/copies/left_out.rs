//! What git ignores stays out of a copy.

use super::Stranger;

#[test]
fn each_repository_in_a_copy_decides_what_it_ignores_and_tracks() {
    let stranger = Stranger::new(&[("sub/tracked.log", "")]);
    stranger.own(
        r"git config core.ignorecase true; printf '*.LOG\n\\{key\\}\n' > .gitignore
        git init -q ../library; cd ../library; touch kept.log; git add .; git commit -qm first; cd -
        git -c protocol.file.allow=always submodule -q add ../library module
        echo local > .git/modules/module/info/exclude
        touch '{key}' sub/other.log module/other.log module/local",
    );
    let listed = stranger.turn(&[], "ls . module sub");
    assert_eq!(listed, ".:\nmodule\nsub\n\nmodule:\nkept.log\n\nsub:\ntracked.log\n");
    let (mut editor, _) = stranger.session(&[]);
    let session = editor.open(&stranger.path("sub"));
    assert_eq!(editor.sh(&session, "ls"), "tracked.log");
}
