//! A prompt from the terminal: its words, and the files that go with them.

use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use url::Url;

use crate::base::failure::{Context, Result};
use crate::folders::Folders;
use crate::folders::attachment::{Attachment, MAX_BYTES};
use crate::session::Client;
use crate::session::acp::{ContentBlock, ImageContent, ResourceLink};

/// The kinds that every vendor takes.
const IMAGES: [(&str, &str); 5] = [
    ("png", "image/png"),
    ("jpg", "image/jpeg"),
    ("jpeg", "image/jpeg"),
    ("gif", "image/gif"),
    ("webp", "image/webp"),
];

pub struct Prompt {
    text: String,
    /// Each as a link, and as an image if it is one.
    files: Vec<(ResourceLink, Option<ImageContent>)>,
}

impl Prompt {
    /// Fails on a file that cannot be attached.
    pub fn new(text: String, files: &[PathBuf], folders: &Folders) -> Result<Self> {
        let mut room = MAX_BYTES;
        let mut attach = |given: &PathBuf| {
            // `..` is resolved here, where the person means it, and the rest is left to be checked.
            let path = std::path::absolute(given)?;
            let url = Url::parse(
                Url::from_file_path(&path)
                    .map_err(|()| std::io::ErrorKind::InvalidInput)?
                    .as_str(),
            );
            let url = url.map_err(std::io::Error::other)?;
            let path = url.to_file_path().unwrap_or(path);
            path.metadata()?;
            let bytes = Attachment::at(&path, folders).read(&mut room)?;
            let ending = path.extension().unwrap_or_default().to_ascii_lowercase();
            let kind = IMAGES.iter().find(|(known, _)| ending == *known);
            let image =
                kind.map(|(_, kind)| ImageContent::new(BASE64_STANDARD.encode(bytes), *kind));
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            std::io::Result::Ok((ResourceLink::new(name, url), image))
        };
        let files = files
            .iter()
            .map(|file| attach(file).context(|| format!("cannot attach {}", file.display())));
        Ok(Self {
            text,
            files: files.collect::<Result<_>>()?,
        })
    }

    /// In a chat, a word that is `@` and a file's path attaches it.
    /// A backslash keeps a space in it.
    pub fn with_mentions(text: &str, folders: &Folders, user: &Path) -> Result<Self> {
        let file = |word: &str| {
            let word = word.strip_prefix('@')?.replace('\0', " ");
            let mut spellings = [
                &*word,
                word.trim_end_matches([',', '.', ':', ';', '?', '!', ')']),
            ]
            .into_iter()
            .map(|it| {
                it.strip_prefix("~/")
                    .map_or_else(|| Path::new(folders.cwd()).join(it), |it| user.join(it))
            });
            spellings.find(|path| path.is_file())
        };
        let files: Vec<_> = text
            .replace("\\ ", "\0")
            .split_whitespace()
            .filter_map(file)
            .collect();
        Self::new(text.to_owned(), &files, folders)
    }

    pub(super) fn blocks(self, client: &Client) -> Vec<ContentBlock> {
        let block = |(link, image): (_, Option<_>)| {
            let image = image.filter(|_| client.can("/promptCapabilities/image"));
            image.map_or(ContentBlock::ResourceLink(link), ContentBlock::Image)
        };
        [ContentBlock::from(self.text)]
            .into_iter()
            .chain(self.files.into_iter().map(block))
            .collect()
    }
}
