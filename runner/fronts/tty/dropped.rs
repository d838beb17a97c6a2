//! Pictures that are dropped on the terminal, which types their paths.

use std::path::{Path, PathBuf};

/// A terminal puts these around a paste, if the program has asked for that.
const PASTE_START: &str = "\x1b[200~";
const PASTE_END: &str = "\x1b[201~";
const PICTURES: [&str; 5] = ["png", "jpg", "jpeg", "gif", "webp"];

/// If all that was typed at once is pictures' paths, puts those in the machine in their place.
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

fn pictures_in(typed: &[u8]) -> Option<(&str, Vec<PathBuf>)> {
    let text = str::from_utf8(typed).ok()?;
    let pasted = text
        .trim_start_matches(PASTE_START)
        .trim_end_matches(PASTE_END)
        .trim();
    let is_picture = |path: &PathBuf| {
        let ending = path.extension().unwrap_or_default().to_ascii_lowercase();
        path.is_absolute() && PICTURES.iter().any(|known| ending == *known)
    };
    // Most terminals quote a path as a shell would, and some do not.
    let quoted: Vec<_> = shlex::split(pasted)
        .into_iter()
        .flatten()
        .map(PathBuf::from)
        .collect();
    let mut spellings = [quoted, vec![pasted.into()]].into_iter();
    let paths = spellings.find(|paths| !paths.is_empty() && paths.iter().all(is_picture))?;
    Some((pasted, paths))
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
