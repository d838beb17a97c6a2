//! Names on a disk that ignores case or Unicode form, where one folder has many paths.

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};

use unicode_normalization::UnicodeNormalization;

/// Returns a name as the file systems of macOS and Windows compare it.
pub fn folded(name: &[u8]) -> String {
    let name = String::from_utf8_lossy(name);
    if name.is_ascii() {
        return name.trim_end_matches(['.', ' ']).to_ascii_lowercase();
    }
    let is_ignored = |character: &char| {
        matches!(
            character,
            '\u{200c}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{206a}'..='\u{206f}' | '\u{feff}'
        )
    };
    let kept: String = name
        .nfc()
        .filter(|character| !is_ignored(character))
        .collect();
    kept.trim_end_matches(['.', ' '])
        .to_uppercase()
        .to_lowercase()
}

/// Returns the one path of what is at `path`: with no link, and each name as the disk spells it.
pub fn real_path(path: &Path) -> io::Result<PathBuf> {
    let resolved = path.canonicalize()?;
    // Its C library asks the disk for each name. Linux keeps the name that it was given.
    if cfg!(target_os = "macos") {
        return Ok(resolved);
    }
    let mut real = PathBuf::new();
    for name in &resolved {
        let stored = stored_name(&real, name);
        real.push(stored.as_deref().unwrap_or(name));
    }
    Ok(real)
}

/// Returns the name under which `folder` lists what it finds by `name`, if that is another.
fn stored_name(folder: &Path, name: &OsStr) -> Option<OsString> {
    // Few disks find a second spelling, and only on those is the folder listed.
    let is_found = |other: String| folder.join(other).symlink_metadata().is_ok();
    if !other_spellings(name.to_str()?).any(is_found) {
        return None;
    }
    let entries = folder.read_dir().ok()?.flatten();
    namesake(name, entries.map(|entry| entry.file_name()))
}

fn other_spellings(name: &str) -> impl Iterator<Item = String> {
    let spellings = [
        name.to_ascii_lowercase(),
        name.to_ascii_uppercase(),
        name.to_lowercase(),
        name.to_uppercase(),
        name.nfc().collect(),
        name.nfd().collect(),
    ];
    spellings.into_iter().filter(move |other| other != name)
}

/// Picks the one listed name that `name` stands for. `None` if it is listed itself.
fn namesake(name: &OsStr, listed: impl Iterator<Item = OsString>) -> Option<OsString> {
    let wanted = folded(name.as_encoded_bytes());
    let mut alike = listed.filter(|other| folded(other.as_encoded_bytes()) == wanted);
    let first = alike.next()?;
    // Of several, the disk tells some apart, and a guess could give one folder another's trust.
    if alike.next().is_some() || first == name {
        return None;
    }
    Some(first)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stands_for_the_only_one_that_differs_in_case_or_form() {
        let cases: [(_, &[_], _); 5] = [
            ("projects", &["Other", "Projects"], Some("Projects")),
            ("CAF\u{c9}", &["cafe\u{301}"], Some("cafe\u{301}")),
            ("app", &["app"], None),
            ("app", &["app", "App"], None),
            ("app", &["App", "App."], None),
        ];
        for (typed, listed, stored) in cases {
            let found = namesake(typed.as_ref(), listed.iter().map(OsString::from));
            assert_eq!(found, stored.map(OsString::from), "{typed} in {listed:?}");
        }
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn folders_that_a_disk_tells_apart_stay_apart() {
        let temporary = tempfile::tempdir().unwrap();
        let root = temporary.path().canonicalize().unwrap();
        let folders = ["app", "APP"].map(|name| root.join(name));
        for folder in &folders {
            std::fs::create_dir(folder).unwrap();
        }
        for folder in &folders {
            assert_eq!(&real_path(folder).unwrap(), folder);
        }
    }
}
