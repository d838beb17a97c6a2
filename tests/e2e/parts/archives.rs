//! The `archive` kind.

use std::process::Command;

use tar::EntryType::{Fifo, Link, Regular, Symlink};

use super::site::{gzip, pinned, release, sha256, tar};
use super::{OwnPart, Site, tool_says};
use crate::support::{Host, Run, assert_holds, read, text_between, write};

#[test]
fn each_compression_unpacks_to_a_tree_that_runs_and_is_read_only() {
    let host = Host::new();
    let site = Site::start();
    let part = OwnPart::new();
    for program in ["gzip", "bzip2", "xz"] {
        write(host.root.join("plain"), release(program));
        let packed = Command::new(program)
            .arg("-c")
            .arg(host.root.join("plain"))
            .output()
            .unwrap();
        part.pin(
            &host,
            &site.put(program, &packed.stdout),
            &pinned(&packed.stdout),
        );
        assert_eq!(tool_says(&host), program);
    }
    let inside = format!("/opt/ahpd/{}/new", part.name);
    host.run(&["shell", "tool", "--", "touch", &inside])
        .fails_with(&["Read-only file system"]);
}

#[test]
fn a_wrong_checksum_installs_nothing_and_no_other_source_is_tried() {
    let host = Host::new();
    let site = Site::start();
    let part = OwnPart::new();
    let good = release("good");
    let bad = release("bad");
    let next = format!(
        "[[source]]\nkind = 'archive'\nversion = '1'\nurl = '{}'",
        site.put("next", &good)
    );
    part.pin(
        &host,
        &site.put("tool.tar", &bad),
        &format!("{}\n{next}", pinned(&good)),
    );
    part.build(&host).fails_with(&[
        "checksum",
        &sha256(&good),
        &sha256(&bad),
        "nothing was installed",
    ]);
    assert_eq!(part.volumes().len(), 0);
    assert_eq!(site.requests(), 1);
}

#[test]
fn entries_that_climb_out_are_refused() {
    let host = Host::new();
    let site = Site::start();
    let part = OwnPart::new();
    let cases: [&[_]; 6] = [
        &[(Regular, "top/../../escaped", "")],
        &[(Regular, "/etc/escaped", "")],
        &[(Symlink, "top/escaped", "/etc")],
        &[
            (Symlink, "top/here", "."),
            (Symlink, "top/escaped", "here/.."),
        ],
        &[
            (Symlink, "top/a/up", ".."),
            (Symlink, "top/a/up/escaped", "../.."),
        ],
        &[(Link, "top/escaped", "/etc/passwd")],
    ];
    for entries in cases {
        let archive = tar(entries);
        part.pin(&host, &site.put("tool.tar", &archive), &pinned(&archive));
        part.build(&host)
            .fails_with(&["escaped leads outside the part"]);
    }
    let archive = tar(&[(Fifo, "top/pipe", "")]);
    part.pin(&host, &site.put("tool.tar", &archive), &pinned(&archive));
    part.build(&host).fails_with(&["top/pipe is not a file"]);
    assert_eq!(part.volumes(), [""; 0]);
}

#[test]
fn a_first_download_records_the_checksum_that_later_ones_must_have() {
    let host = Host::new();
    let site = Site::start();
    let part = OwnPart::new();
    let url = site.put("tool.tgz", b"<html>Please sign in to the network</html>");
    part.pin(&host, &url, "");
    part.build(&host).fails_with(&["is not a tar"]);

    let first = gzip(&release("first"));
    site.put("tool.tgz", &first);
    let ran = part.build(&host);
    assert_holds(&ran.stderr, &["no checksum is known", &sha256(&first)]);
    ran.ok();
    assert_holds(read(host.home.join("checksums.json")), &[&sha256(&first)]);

    site.put("tool.tgz", &gzip(&release("replaced")));
    part.pin(&host, &url, "# Another pin, to be built anew.");
    part.build(&host)
        .fails_with(&["checksum", "checksums.json"]);
}

#[test]
fn an_archive_that_is_cut_short_or_stripped_bare_is_an_error() {
    let host = Host::new();
    let site = Site::start();
    let part = OwnPart::new();
    let whole = tar(&[(Regular, "top/bin/tool", &"x".repeat(5000))]);
    part.pin(&host, &site.put("cut.tar", &whole[..2000]), "");
    part.build(&host)
        .fails_with(&["cannot unpack", "ended early"]);
    part.pin(
        &host,
        &site.put("flat.tar", &tar(&[(Regular, "tool", "")])),
        "",
    );
    part.build(&host)
        .fails_with(&["nothing is left of it", "`strip`"]);
    assert_eq!(part.volumes(), [""; 0]);
}

#[test]
fn the_pinned_archive_can_be_imported_where_its_site_is_out_of_reach() {
    let host = Host::new();
    let site = Site::start();
    let part = OwnPart::new();
    let archive = gzip(&release("by hand"));
    let file = host.project.join("tool.tgz");
    part.pin(&host, &site.url("absent"), &pinned(&archive));
    part.build(&host).fails_with(&["404", "parts import"]);

    write(&file, release("another"));
    host.run(&["parts", "import", "tool.tgz"])
        .fails_with(&["is not a bundle", "is no part's"]);
    write(&file, archive);
    assert_eq!(
        host.runner(["parts", "import", "tool.tgz"]).run().ok(),
        format!("imported {}\n", part.name)
    );
    assert_eq!(tool_says(&host), "by hand");
}

#[test]
fn the_example_in_the_docs_builds() {
    let host = Host::new();
    let site = Site::start();
    let part = OwnPart::new();
    let page = include_str!("../../../docs/reference/machines.md");
    let example = text_between(page, "```toml", "```");
    let archive = gzip(&tar(&[(
        Regular,
        "top/bin/tool",
        "#!/bin/sh\necho example\n",
    )]));
    site.put("tool-1.2.3-x64.tar.gz", &archive);
    let example = example
        .replace("https://example.com/", &site.url(""))
        .replace('…', &sha256(&archive));
    part.describe(&host, &example);
    assert_eq!(tool_says(&host), "example");
}
