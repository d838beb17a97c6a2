//! The default image.

use serde_json::json;

use crate::support::{Host, assert_holds};

#[test]
fn the_base_image_has_lfs_and_a_git_that_knows_reftable() {
    let script = "cd && git init -q --ref-format=reftable repo && cd repo \
        && git lfs track '*.bin' && echo large > a.bin && git add a.bin && git cat-file -p :a.bin \
        && git rev-parse --show-ref-format";
    let printed = Host::with_agent(&json!({}))
        .run(&["shell", "mine", "--", "sh", "-c", script])
        .ok();
    assert_holds(printed, &["oid sha256:", "size 6\nreftable\n"]);
}
