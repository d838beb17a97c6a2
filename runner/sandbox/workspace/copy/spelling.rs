//! How the host spells a path. A disk that ignores case finds a file under other names than its
//! own.

use std::collections::{HashMap, HashSet};
use std::io;

use super::beneath::Beneath;
use super::path::{CheckedPath, folded};

/// The names in each folder that was asked about, as they were then.
#[derive(Default)]
pub struct Spelling(HashMap<CheckedPath, HashSet<Vec<u8>>>);

impl Spelling {
    /// The host's own name for what it finds at `path`.
    pub fn of(&mut self, host: &mut Beneath, path: &CheckedPath) -> io::Result<CheckedPath> {
        let mut spelled = CheckedPath::default();
        for name in path.bytes().split(|&byte| byte == b'/') {
            if !self.0.contains_key(&spelled) {
                let entries = match host.list(spelled.as_path()) {
                    Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Vec::new(),
                    entries => entries?,
                };
                self.0.insert(
                    spelled.clone(),
                    entries.into_iter().map(|(name, _)| name).collect(),
                );
            }
            let names = &self.0[&spelled];
            let alike = || names.iter().find(|own| folded(own) == folded(name));
            let own = names.get(name).or_else(alike).map_or(name, Vec::as_slice);
            spelled = spelled.child(own).unwrap_or_else(|| path.clone());
        }
        Ok(spelled)
    }
}
