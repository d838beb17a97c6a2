//! The corners of the old formats. The tests on an engine open what each release really wrote.

use super::*;
use crate::workspace::fs::FileKind;
use crate::workspace::store::Entry;
use crate::workspace::worktree::memory::path;

const VOLUME: &str = "acp-runner-copy-mine-1";

struct Fixture {
    home: Home,
    top: PathBuf,
    _scratch: tempfile::TempDir,
}

impl Fixture {
    fn new() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().canonicalize().unwrap();
        let top = root.join("top");
        fs::create_dir(&top).unwrap();
        Self {
            home: Home::under(&root.join("home"), root.join("user")),
            top,
            _scratch: scratch,
        }
    }

    /// Leaves a file as a release would have, beside the copy's ledger.
    fn leave(&self, ending: &str, bytes: &[u8]) -> PathBuf {
        let file = beside(&self.home, VOLUME, ending);
        record::write(&file, bytes, Durability::Cached).unwrap();
        file
    }

    fn open(&self) -> io::Result<Workspace> {
        let volume = VolumeLabels {
            is_live: false,
            is_untrusted: false,
            name: VOLUME.into(),
            agent: "mine".into(),
            task: None,
            folder: self.top.to_str().unwrap().into(),
        };
        adopt(&self.home, &[volume], None)?;
        let stored = History::all(&self.home, None)?[0]
            .workspace(VOLUME)?
            .unwrap();
        finish(&stored)?;
        Workspace::open(stored)
    }
}

fn field(bytes: &[u8]) -> Vec<u8> {
    [
        &u32::try_from(bytes.len()).unwrap().to_be_bytes()[..],
        bytes,
    ]
    .concat()
}

fn table(tag: u8, records: &[u8]) -> Vec<u8> {
    [&[tag][..], &(records.len() as u64).to_be_bytes(), records].concat()
}

/// Returns a version with the stamps 5 on the host and 7 in the copy.
fn base(kind: u8, hash: u8) -> Vec<u8> {
    let stamps = [5_u64.to_be_bytes(), 7_u64.to_be_bytes()];
    [&[kind][..], &[hash; 32], stamps.as_flattened()].concat()
}

fn entry(kind: FileKind, hash: u8) -> Entry {
    Entry {
        blob: BlobId([hash; 32]),
        kind,
        mode: 0,
    }
}

#[test]
fn the_first_ledger_opens_whole_although_its_upgrade_is_killed_at_any_write() {
    use crate::workspace::fs::crash::WRITES_LEFT;
    let records = [
        (0, 1, 1, "a/run"),
        (1, 0, 2, "HEAD"),
        (2, 2, 3, "link"),
        (2, 0, 0, "gone"),
    ];
    let records = records.map(|(table, kind, hash, name): (u8, u8, u8, &str)| {
        [vec![table], base(kind, hash), field(name.as_bytes())].concat()
    });
    for writes in 0.. {
        let fixture = Fixture::new();
        let ledger = [&b"acp-runner copy 1\n"[..], &records.concat()].concat();
        let ledger = fixture.leave("ledger", &ledger);
        WRITES_LEFT.set(Some(writes));
        let is_whole = fixture.open().is_ok();
        WRITES_LEFT.set(None);

        let workspace = fixture.open().unwrap();
        let seen = workspace.files().get(&path("a/run")).unwrap();
        assert_eq!(
            (seen.entry, seen.stamp),
            (entry(FileKind::Executable, 1), 7)
        );
        let shown = [
            (path("gone"), None),
            (path("link"), Some(entry(FileKind::Link, 3))),
        ];
        assert_eq!(workspace.state.shown, shown.into());
        assert!(!ledger.exists());
        if is_whole {
            return;
        }
    }
}

#[test]
fn a_journal_that_is_cut_at_any_byte_is_no_journal_and_a_ledger_that_is_cut_is_damaged() {
    let files = table(b'F', &[field(b"a"), field(&base(0, 1))].concat());
    let ledger = [b"acp-runner copy 3\n".to_vec(), files, table(b'.', b"")].concat();
    let journal = table(b'J', &[field(b"a"), field(&base(0, 2)[..33])].concat());
    let whole = [&ledger[..], &journal].concat();
    let fixture = Fixture::new();
    for cut in 0..whole.len() {
        let read = formats::read_ledger(&fixture.leave("ledger", &whole[..cut]));
        assert_eq!(read.is_ok(), cut >= ledger.len(), "{cut}");
        assert!(
            read.into_iter()
                .flatten()
                .all(|read| read.journal.is_empty())
        );
    }

    fixture.leave("ledger", &whole);
    let edit = fixture
        .open()
        .unwrap()
        .state
        .pending
        .unwrap()
        .steps
        .remove(0)
        .edit;
    assert_eq!(edit.expected, Some(entry(FileKind::File, 1)));
    assert_eq!(edit.new, Some(entry(FileKind::File, 2)));
}

#[test]
fn a_later_format_is_refused_and_left_alone() {
    let ledger = [b"acp-runner copy 3\n".to_vec(), table(b'.', b"")].concat();
    for (ending, text) in [
        ("ledger", "acp-runner copy 4\nlater"),
        ("snapshots/tree", "acp-runner tree 2\nlater"),
        ("snapshots/turns/1.json", r#"{"version": 2}"#),
    ] {
        let fixture = Fixture::new();
        fixture.leave("ledger", &ledger);
        let file = fixture.leave(ending, text.as_bytes());
        let refusal = fixture.open().err().unwrap().to_string();
        assert!(refusal.contains("needs a newer acp-runner"), "{refusal}");
        assert_eq!(fs::read_to_string(file).unwrap(), text);
    }
}

#[test]
fn a_later_state_of_a_workspace_is_refused_and_left_alone() {
    let fixture = Fixture::new();
    let stored = fixture.open().unwrap().stored;
    let later = "acp-runner workspace 2\nlater";
    fs::write(stored.path("state"), later).unwrap();
    let refusal = fixture.open().err().unwrap().to_string();
    assert!(refusal.contains("needs a newer acp-runner"), "{refusal}");
    assert!(stored.history.trim().is_err());
    assert_eq!(fs::read_to_string(stored.path("state")).unwrap(), later);
}
