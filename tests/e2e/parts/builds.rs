//! A part builds once, and counts only when complete.

use std::process::Stdio;

use super::site::{pinned, release};
use super::{OwnPart, Site, tool_says};
use crate::support::{Host, Run, Tap, docker, wait_until};

#[test]
fn many_runners_of_two_homes_cause_one_build() {
    let hosts = [Host::new(), Host::new()];
    let site = Site::start();
    let part = OwnPart::new();
    let archive = release("once");
    for host in &hosts {
        part.pin(host, &site.put("tool.tar", &archive), &pinned(&archive));
    }
    std::thread::scope(|scope| {
        for host in hosts.iter().cycle().take(6) {
            scope.spawn(|| part.build(host).ok());
        }
    });
    assert_eq!(site.requests(), 1);
    assert_eq!(part.volumes().len(), 2, "a tree and its seal");
}

#[test]
fn a_build_that_fails_counts_for_nothing() {
    let host = Host::new();
    let site = Site::start();
    let part = OwnPart::new();
    let url = site.put("tool.tar", &release("unfinished"));
    part.pin(
        &host,
        &url,
        "finish = [['sh', '-c', 'echo no luck >&2; exit 4']]",
    );
    part.build(&host)
        .fails_with(&["exited with code 4", "no luck"]);
    part.pin(&host, &url, "bin = { other = 'not/there' }");
    part.build(&host).fails_with(&["not/there"]);
    assert_eq!(part.state(&host), "missing");
    assert_eq!(part.volumes().len(), 0);
}

#[test]
fn a_build_that_is_killed_counts_for_nothing_and_holds_up_no_other() {
    let host = Host::new();
    let site = Site::start();
    let part = OwnPart::new();
    let manifest = format!(
        "[[source]]\nkind = 'archive'\nversion = '1'\nurl = '{}'\nstrip = 1\nfinish = [['tool']]\n\
         [[source]]\nkind = 'archive'\nversion = '2'\nurl = '{}'\nstrip = 1",
        site.put("hangs.tar", &release("started; sleep 600")),
        site.put("works.tar", &release("whole")),
    );
    part.describe(&host, &manifest);
    let mut build = host
        .runner(["parts", "build", &part.name])
        .stderr(Stdio::null())
        .start();
    wait_until("the part is being finished", || {
        part.volumes().iter().any(|tree| {
            let builder = docker(["ps", "--quiet", "--filter", &format!("volume={tree}")]).stdout;
            docker(["top", builder.trim()]).stdout.contains("sleep 600")
        })
    });
    build.kill().and_then(|()| build.wait()).unwrap();
    assert_eq!(part.state(&host), "missing");

    // The first source is now out of reach, so the same pin gives the second.
    site.put("hangs.tar", b"");
    assert_eq!(tool_says(&host), "whole");
    assert_eq!(
        part.volumes().len(),
        2,
        "what the killed build left is gone"
    );
}

#[test]
#[ignore = "heavy: kills many builds"]
fn sigkill_at_any_moment_of_a_build_leaves_nothing_behind_the_next() {
    const MOMENTS: usize = 16;
    let host = Host::new();
    let site = Site::start();
    host.run(&["parts", "build", "node"]).ok();
    let url = site.put("tool.tar", &release("whole"));
    let new_part = || {
        let part = OwnPart::new();
        part.pin(&host, &url, "finish = [['tool']]");
        part
    };
    let tap = Tap::new(&host);
    let counted = new_part();
    let build = |part: &OwnPart| tap.runner(&host, &host.project, &["parts", "build", &part.name]);
    build(&counted).run().ok();
    let whole = tap.take_steps();
    let mut killed = 0;

    for moment in 0..MOMENTS {
        let part = new_part();
        if tap.kill_at_step(&mut build(&part), whole * moment / MOMENTS) {
            killed += 1;
        }
        assert_eq!(tool_says(&host), "whole", "at moment {moment}");
        assert_eq!(
            part.volumes().len(),
            2,
            "only a tree and its seal, at moment {moment}"
        );
    }
    assert!(killed >= MOMENTS / 2, "most builds ended before their step");
    wait_until("no container is left", || host.containers().is_empty());
}

#[test]
fn what_a_part_needs_is_built_before_it_in_any_order() {
    let host = Host::new();
    let site = Site::start();
    let top = OwnPart::new();
    let middle = OwnPart::new();
    let bottom = OwnPart::new();
    let url = site.put("tool.tar", &release("here"));
    let source = format!("[[source]]\nkind = 'archive'\nversion = '1'\nurl = '{url}'\nstrip = 1");
    let uses_bottom = format!("finish = [['/opt/ahpd/{}/bin/tool']]", bottom.name);
    bottom.describe(&host, &source);
    middle.describe(
        &host,
        &format!("needs = ['{}']\n{source}\n{uses_bottom}", bottom.name),
    );
    top.describe(
        &host,
        &format!("needs = ['{}', '{}']\n{source}", bottom.name, middle.name),
    );
    top.build(&host).ok();
}

#[test]
fn a_missing_micromamba_is_named() {
    let host = Host::new();
    let part = OwnPart::new();
    host.run(&["parts", "build", "node"]).ok();
    part.describe(
        &host,
        "[[source]]\nkind = 'conda'\npackage = 'nodejs'\nversion = '1'",
    );
    let mut build = host.runner(["parts", "build", &part.name]);
    build
        .env("PATH", &host.root)
        .run()
        .fails_with(&["micromamba", "is not installed"]);
}
