//! Holds the walk and its packs against the real git.

use super::*;
use crate::workspace::git::testing::Sandbox;

/// Leaves objects that nothing reaches, in each of the ways that a person does. `notes` is much
/// like a file that stays out, so git packs it as a delta against that.
const HISTORY: &str = "seq 300 > notes; mkdir sub; echo a > sub/a; git add .; git commit -qm first
    (seq 300; echo secret) > .env; git add .env; git commit -qm slip
    git rm -q --cached .env; git commit -q --amend --allow-empty -m second
    echo more >> .env; git add .env; git reset -q; git stash -qu
    git tag -am note v1; echo 301 >> notes; git commit -qam third
    git update-index --add --cacheinfo 160000,$(git rev-parse stash),module
    echo staged > sub/b; git add sub/b; git write-tree";

/// The person's repository in `own`, and a bare one in `machine` that gets its packs.
struct Pair {
    sandbox: Sandbox,
    held: Held,
    prefix: RelPath,
}

impl Pair {
    fn new(format: &str) -> Self {
        let pair = Self {
            sandbox: Sandbox::new(),
            held: Held::default(),
            prefix: RelPath::default(),
        };
        pair.sh(&format!(
            "git init -qb main --object-format={format}
            git init -q --bare --object-format={format} ../machine"
        ));
        pair
    }

    fn sh(&self, script: &str) -> String {
        self.sandbox.sh(script)
    }

    fn roots(&self) -> Roots {
        let mut carried = self.sandbox.carried();
        carried.prefix = self.prefix.clone();
        Roots::of(&carried.snapshot(&carried.repository.own).unwrap())
    }

    /// Gives the machine what it lacks, and returns how many objects that was.
    fn send(&mut self) -> usize {
        let roots = self.roots();
        let mut scratch = tempfile::tempfile().unwrap();
        let (pack, horizon) = roots.pack(&self.held, &scratch).unwrap();
        self.held.horizon = Some(horizon);
        let Some(pack) = pack else { return 0 };
        let path = self
            .sandbox
            .root
            .join("machine/objects/pack")
            .join(&pack.name);
        let mut data = File::create(path.with_extension("pack")).unwrap();
        assert_eq!(io::copy(&mut scratch, &mut data).unwrap(), pack.size);
        std::fs::write(path.with_extension("idx"), &pack.index).unwrap();
        self.sh(&format!(
            "git -C ../machine verify-pack objects/pack/{}.idx",
            pack.name
        ));
        self.held.add_pack(pack.index, &roots);
        self.held.packs.last().unwrap().num_objects() as usize
    }

    #[track_caller]
    fn assert_machine_has_what_git_reaches(&self) {
        let reached = self.sh(
            "git rev-list --objects --no-object-names --missing=allow-any \
            --branches --tags --remotes --indexed-objects | sort -u",
        );
        let held = "git -C ../machine cat-file --batch-all-objects --batch-check='%(objectname)'";
        assert_eq!(self.sh(held), reached);
    }
}

#[test]
fn a_pack_holds_just_what_git_reaches_however_the_objects_and_the_index_are_stored() {
    let shapes = [
        ("sha1", "true"),
        ("sha256", "git repack -adkq"),
        (
            "sha1",
            "git -c repack.useDeltaBaseOffset=false repack -adkq",
        ),
        (
            "sha1",
            "git gc -q; git commit -qm more; git repack -q; git update-index --index-version 4",
        ),
        (
            "sha1",
            "git commit -qm more; git sparse-checkout set --cone --sparse-index none",
        ),
        (
            "sha1",
            "git config splitIndex.maxPercentChange 100; echo secret > key; echo draft > sub/a
            git add key sub/a; git update-index --split-index
            git rm -q --cached key; echo final > sub/a; git add sub/a",
        ),
        (
            "sha1",
            "git commit -qm more; git switch -qc side; echo side > notes; git commit -qam side
            git switch -q main; echo main > notes; git commit -qam main
            git merge -q side || git add notes; git branch -D side",
        ),
    ];
    for (format, shape) in shapes {
        let mut pair = Pair::new(format);
        pair.sh(HISTORY);
        pair.sh(shape);
        pair.send();
        pair.assert_machine_has_what_git_reaches();
    }
}

#[test]
fn a_later_pack_holds_only_what_is_new_and_an_amended_commit_is_no_longer_reached() {
    let mut pair = Pair::new("sha1");
    pair.sh(HISTORY);
    pair.sh("git commit -qm fourth");
    pair.send();
    let first = pair.roots().tips;
    assert_eq!(pair.send(), 0);
    pair.sh("echo 302 >> notes; git commit -qam fifth; git gc -q");
    assert_eq!(pair.send(), 3);
    pair.assert_machine_has_what_git_reaches();
    assert_eq!(pair.roots().unreached(&first).unwrap().len(), 0);
    pair.sh("git reset -q --hard HEAD~; git commit -q --amend -m other");
    assert_eq!(pair.roots().unreached(&first).unwrap().len(), 1);
}

#[test]
fn what_a_shallow_or_partial_clone_fetches_later_is_sent_too() {
    let fetches = [
        ("--depth=1", "git fetch -q --unshallow"),
        ("--filter=blob:none", "git log -p"),
        (
            "--filter=tree:0",
            "git fetch -q --refetch --no-filter --keep",
        ),
    ];
    for (flag, fetch) in fetches {
        let mut pair = Pair::new("sha1");
        pair.sh(HISTORY);
        pair.sh(&format!(
            "git config uploadpack.allowFilter true; cd ..; mv own origin
            git clone -q {flag} file://$PWD/origin own"
        ));
        pair.send();
        pair.assert_machine_has_what_git_reaches();
        pair.sh(fetch);
        assert_ne!(pair.send(), 0, "{flag}");
        pair.assert_machine_has_what_git_reaches();
    }
}

#[test]
fn a_damaged_object_costs_only_itself() {
    let mut pair = Pair::new("sha1");
    pair.sh(
        "seq 5000 > a; echo b > b; echo c > c; git add .; git commit -qm first
        cut() { file=.git/objects/$(git rev-parse :$1 | sed 's|..|&/|'); head -c $2 $file > short
            mv -f short $file; }
        cut a 900; cut b 0",
    );
    assert_eq!(pair.send(), 3);
}

#[test]
fn a_subfolder_gets_the_contents_that_have_been_in_it_and_no_others() {
    let mut pair = Pair::new("sha1");
    pair.prefix = RelPath::parse(b"apps/web").unwrap();
    let contents = "cd ../machine; git cat-file --batch-all-objects --batch-check |
        awk '$2 == \"blob\" { print $1 }' | xargs git show | sort | xargs";
    pair.sh(
        "mkdir -p apps/web lib; for name in top lib/a apps/beside apps/web/a .gitignore
            do echo $name > $name; done
        git add -f .; git commit -qm first
        git tag -am note key $(echo key | git hash-object -w --stdin)
        echo staged | tee top > lib/b; git add .; git write-tree; git reset -q --hard; git gc -q
        echo staged > top; git add top",
    );
    pair.send();
    assert_eq!(pair.sh(contents), ".gitignore apps/web/a\n");

    // The machine has the tree of `lib` already, and only a commit has it in the folder.
    pair.sh("git mv lib apps/web; git commit -qm in; git rm -qr apps/web/lib; git commit -qm out");
    pair.send();
    assert_eq!(pair.sh(contents), ".gitignore apps/web/a lib/a\n");
}
