//! Makes the links and files that a tool's row of the table asks for in the home folder.

use std::io;
use std::path::Path;

use crate::base::machine_paths::HOME;
use crate::config::toolchain::{TABLE, Tool};
use crate::engine::archive::READABLE;
use crate::link::Files;
use crate::part::Built;

/// Makes the links and files of the tool that is installed at `prefix`.
pub async fn write_for_tool(
    files: &mut Files,
    tool: &Tool,
    prefix: &str,
    release: &str,
) -> io::Result<()> {
    let fill = |text: &str| {
        text.replace("{prefix}", prefix)
            .replace("{release}", release)
    };
    let in_home = |path: &str| Path::new(HOME).join(fill(path));
    for (link, target) in &tool.home_links {
        files
            .symlink(&in_home(link), Path::new(&fill(target)))
            .await?;
    }
    for (path, text) in &tool.home_files {
        files
            .write(&in_home(path), READABLE, fill(text).as_bytes())
            .await?;
    }
    Ok(())
}

/// Makes the links and files of each part that has a tool's name, since it serves as that tool.
pub async fn write_for_parts(files: &mut Files, parts: &[Built]) -> io::Result<()> {
    for part in parts {
        let name = part.root.rsplit('/').next().unwrap_or_default();
        if let Some(tool) = TABLE.tools.get(name) {
            write_for_tool(files, tool, &part.root, &part.version).await?;
        }
    }
    Ok(())
}

/// Writes the table's settings that the home folder lacks. What a client has put there stays.
pub async fn write_missing_settings(files: &mut Files) -> io::Result<()> {
    const MAX_SETTINGS: u64 = 1 << 20;
    for (path, text) in &TABLE.home_files {
        let path = Path::new(HOME).join(path);
        if files.read_if_allowed(&path, MAX_SETTINGS).await?.is_empty() {
            files
                .write(&path, READABLE, text.replace("{home}", HOME).as_bytes())
                .await?;
        }
    }
    Ok(())
}
