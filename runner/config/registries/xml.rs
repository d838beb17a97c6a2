//! Settings in one XML file, as Maven and `dotnet` have them. A machine gets a part of the file.

use roxmltree::{Document, Node};

use super::{Settings, UserEnv, read_or_empty};
use crate::base::document;
use crate::base::failure::{Context, Result};

/// Gives the machine the part of an XML file that `keep` returns, if that names a registry.
///
/// `file` is a path below the home folder. `keep` gets the file's root element, and what it returns
/// is written inside an element named `root_name`.
pub fn carry(
    file: &'static str,
    root_name: &str,
    user_env: &UserEnv,
    settings: &mut Settings,
    keep: fn(Node, &UserEnv, &mut Settings) -> String,
) -> Result<()> {
    let path = user_env.home.user.join(file);
    let text = read_or_empty(&path)?;
    if text.trim().is_empty() {
        return Ok(());
    }
    let parsed = Document::parse(text.trim_start()).context(|| path.display().to_string())?;
    document::check_xml(&parsed).context(|| path.display().to_string())?;

    let kept = keep(parsed.root_element(), user_env, settings);
    if !settings.registries.is_empty() {
        settings
            .files
            .insert(file, format!("<{root_name}>{kept}</{root_name}>\n"));
    }
    Ok(())
}

pub fn escape_text(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;")
}

pub fn escape_attribute(value: &str) -> String {
    escape_text(value).replace('"', "&quot;")
}
