//! Pictures that are dropped on the terminal, which types their paths.

use std::path::{Path, PathBuf};

/// A terminal puts these around a paste, if the program has asked for that.
const PASTE_START: &str = "\x1b[200~";
const PASTE_END: &str = "\x1b[201~";

/// Returns the media type that a path's ending stands for, if it is a picture's that every vendor
/// takes.
pub fn picture_type(path: &Path) -> Option<&'static str> {
    match path.extension()?.to_ascii_lowercase().to_str()? {
        "png" => Some("image/png"),
        "jpg" | "jpeg" => Some("image/jpeg"),
        "gif" => Some("image/gif"),
        "webp" => Some("image/webp"),
        _ => None,
    }
}

/// Returns what to send for what was typed at once. If that is only pictures' paths, each is
/// replaced by the path that `bring_in` gives the picture in the machine.
pub async fn with_pictures(
    typed: Vec<u8>,
    bring_in: &impl AsyncFn(&Path) -> Option<PathBuf>,
) -> Vec<u8> {
    let Some((pasted, paths)) = pictures_in(&typed) else {
        return typed;
    };
    let mut words = Vec::new();
    for path in paths {
        let placed = bring_in(&path).await.unwrap_or(path);
        words.push(placed.to_string_lossy().replace(' ', "\\ "));
    }
    String::from_utf8_lossy(&typed)
        .replacen(pasted, &words.join(" "), 1)
        .into()
}

/// Returns the pasted text and the paths in it, if they are all pictures' absolute paths.
fn pictures_in(typed: &[u8]) -> Option<(&str, Vec<PathBuf>)> {
    let text = str::from_utf8(typed).ok()?;
    let pasted = text
        .trim_start_matches(PASTE_START)
        .trim_end_matches(PASTE_END)
        .trim();
    let is_picture = |path: &PathBuf| path.is_absolute() && picture_type(path).is_some();

    // Most terminals quote a path as a shell would, and some do not.
    let words = shlex::split(pasted).unwrap_or_default();
    let paths: Vec<_> = words.into_iter().map(PathBuf::from).collect();
    if !paths.is_empty() && paths.iter().all(is_picture) {
        return Some((pasted, paths));
    }
    let unquoted = PathBuf::from(pasted);
    if is_picture(&unquoted) {
        return Some((pasted, vec![unquoted]));
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_a_paste_of_pictures_is_changed() {
        let bring_in = async |path: &Path| Some(Path::new("/in").join(path.file_name()?));
        for (typed, sent) in [
            (
                "\x1b[200~'/me/a b.PNG' \x1b[201~",
                "\x1b[200~/in/a\\ b.PNG \x1b[201~",
            ),
            ("/me/a.png /me/b.jpg", "/in/a.png /in/b.jpg"),
            ("/me/.ssh/id_rsa", "/me/.ssh/id_rsa"),
            ("see /me/a.png", "see /me/a.png"),
        ] {
            assert_eq!(
                with_pictures(typed.into(), &bring_in).await,
                sent.as_bytes()
            );
        }
    }
}
