//! A machine as a place to work: its memory, its shells, its clock and its locale.

use serde_json::json;

use crate::support::{Host, wait_until};

#[test]
fn a_machine_has_the_everyday_tools_room_for_a_browser_and_its_path_in_a_login_shell() {
    let host = Host::with_agent(&json!({}));
    let script = "head -c 200000000 /dev/zero >/dev/shm/big && rm /dev/shm/big \
            && bash -lc 'command -v node'
        for tool in make jq patch unzip xz less file; \
            do command -v $tool >/dev/null || echo no $tool; done";
    assert_eq!(host.sh(script), "/opt/ahpd/node/bin/node");
}

#[test]
fn the_clock_and_the_locale_are_the_persons() {
    let mut host = Host::with_agent(&json!({}));
    let zone = host.root.join("localtime");
    std::os::unix::fs::symlink("/var/db/timezone/zoneinfo/Asia/Kolkata", &zone).unwrap();
    host.env.extend([
        ("TZ", format!(":{}", zone.display())),
        ("LANG", "de_DE@euro".into()),
    ]);
    // One that no image has must not make every program complain.
    host.env.extend([
        ("LC_ALL", String::new()),
        ("LC_PAPER", "xx_YY.UTF-8".into()),
    ]);
    let (mut editor, session) = host.session(&[]);

    assert_eq!(
        editor.sh(&session, "date +%z; perl -e 1; locale charmap"),
        "+0530\nUTF-8"
    );
    assert_eq!(
        editor.eval(&session, "return (1234.5).toLocaleString()"),
        "1.234,5"
    );
    wait_until("the locale is compiled", || {
        editor.sh(&session, "date -d @0 +%B") == "Januar"
    });
    editor.close().ok();
    assert_eq!(
        host.sh("date -d @0 +%B; ls -A ~/.cache/locales | wc -l"),
        "Januar\n2"
    );
}
