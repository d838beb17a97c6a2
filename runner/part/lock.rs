//! The checksums of a part's packages, as its first download found them.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Miss;
use crate::base::document::{self, Format};
use crate::base::home::Home;
use crate::base::{digest, disk};
use crate::config::part::Part;

/// Returns the lock that was recorded for `pin`. If there is none, it records that of `resolve`.
pub async fn recorded<T: Serialize + DeserializeOwned>(
    home: &Home,
    part: &Part,
    pin: &str,
    resolve: impl Future<Output = Result<T, Miss>>,
) -> Result<T, Miss> {
    let name = format!("{}-{}.json", part.name, digest::short([pin]));
    let path = home.data.join("locks").join(name);
    if path.exists() {
        let text = document::read_text(&path)?;
        let lock = document::parse(Format::Json, &text);
        return Ok(lock.map_err(|problem| problem.in_file(&path))?);
    }
    let lock = resolve.await?;
    tracing::warn!(
        "no checksums are known for part {}; recording those of this first download in {}",
        part.name,
        path.display()
    );
    disk::write_json(&path, &lock)?;
    Ok(lock)
}
