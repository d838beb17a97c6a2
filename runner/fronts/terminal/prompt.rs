//! A prompt from the terminal: its words, and the files that go with them.

use std::io;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use url::Url;

use crate::base::failure::{Context, Result};
use crate::folders::Folders;
use crate::folders::attachment::{Attachment, MAX_BYTES};
use crate::fronts::tty::picture_type;
use crate::session::Client;
use crate::session::acp::{ContentBlock, ImageContent, ResourceLink};

/// A message of the person's, with the files that they have attached.
pub struct Prompt {
    text: String,
    files: Vec<AttachedFile>,
}

/// A file as a link, and as an image too if it is one.
struct AttachedFile {
    link: ResourceLink,
    image: Option<ImageContent>,
}

impl Prompt {
    /// Reads the files to attach, and fails on one that cannot be attached.
    pub fn new(text: String, files: &[PathBuf], folders: &Folders) -> Result<Self> {
        let mut room = MAX_BYTES;
        let mut attached = Vec::new();
        for file in files {
            let read = AttachedFile::read(file, folders, &mut room);
            attached.push(read.context(|| format!("cannot attach {}", file.display()))?);
        }
        Ok(Self {
            text,
            files: attached,
        })
    }

    /// Makes a chat's prompt, in which a word that is `@` and a file's path attaches that file.
    /// A backslash keeps a space in the path.
    pub fn with_mentions(text: &str, folders: &Folders, user: &Path) -> Result<Self> {
        let mut files = Vec::new();
        // A NUL stands for each escaped space while the text is split into words.
        for word in text.replace("\\ ", "\0").split_whitespace() {
            if let Some(mention) = word.strip_prefix('@')
                && let Some(file) = mentioned_file(&mention.replace('\0', " "), folders, user)
            {
                files.push(file);
            }
        }
        Self::new(text.to_owned(), &files, folders)
    }

    /// Returns the prompt for an agent, which gets a picture as a link unless it takes images.
    pub(super) fn blocks(self, client: &Client) -> Vec<ContentBlock> {
        let takes_images = client.can("/promptCapabilities/image");
        let mut blocks = vec![ContentBlock::from(self.text)];
        for file in self.files {
            blocks.push(match file.image {
                Some(image) if takes_images => ContentBlock::Image(image),
                _ => ContentBlock::ResourceLink(file.link),
            });
        }
        blocks
    }
}

impl AttachedFile {
    /// Reads a file, which uses up some of the prompt's `room`.
    fn read(given: &Path, folders: &Folders, room: &mut u64) -> io::Result<Self> {
        let path = std::path::absolute(given)?;
        let url = Url::from_file_path(&path).map_err(|()| io::ErrorKind::InvalidInput)?;
        // Parsing resolves `..` here, where the person means it. The rest is left to be checked.
        let url = Url::parse(url.as_str()).map_err(io::Error::other)?;
        let path = url.to_file_path().unwrap_or(path);
        path.metadata()?;
        let bytes = Attachment::at(&path, folders).read(room)?;

        let image = picture_type(&path)
            .map(|media_type| ImageContent::new(BASE64_STANDARD.encode(bytes), media_type));
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        Ok(Self {
            link: ResourceLink::new(name, url),
            image,
        })
    }
}

/// Returns the file that a mention names, as it is written or without the punctuation after it.
fn mentioned_file(mention: &str, folders: &Folders, user: &Path) -> Option<PathBuf> {
    let trimmed = mention.trim_end_matches([',', '.', ':', ';', '?', '!', ')']);
    for spelling in [mention, trimmed] {
        let path = match spelling.strip_prefix("~/") {
            Some(in_home) => user.join(in_home),
            None => Path::new(folders.cwd()).join(spelling),
        };
        if path.is_file() {
            return Some(path);
        }
    }
    None
}
