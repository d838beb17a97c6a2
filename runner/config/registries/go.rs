//! Go's module proxies and checksum database.

use std::path::PathBuf;

use super::{Settings, UserEnv, read_or_empty};
use crate::base::failure::Result;

const VARIABLES: [&str; 5] = ["GOPROXY", "GOSUMDB", "GOPRIVATE", "GONOPROXY", "GONOSUMDB"];
/// What is between the entries of Go's lists, and between the fields of one.
const SEPARATORS: [char; 3] = [',', '|', ' '];

pub fn read(user_env: &UserEnv, settings: &mut Settings) -> Result<()> {
    let text = read_or_empty(&env_file(user_env))?;
    for name in VARIABLES {
        let written = text
            .lines()
            .find_map(|line| line.trim().strip_prefix(name)?.strip_prefix('='));
        let Some(mut list) = (user_env.variable)(name).or(written.map(str::to_owned)) else {
            continue;
        };
        if name == "GOPROXY" {
            list = list.split_inclusive([',', '|']).map(with_scheme).collect();
        }

        let mut seen = String::new();
        for piece in list.split_inclusive(SEPARATORS) {
            // Patterns of module paths, and a checksum database's public key, are no addresses.
            if piece.contains("://") {
                seen += &settings.register_all(piece, &SEPARATORS);
            } else {
                seen += piece;
            }
        }
        settings.variables.insert(name.into(), seen);
    }
    Ok(())
}

/// Returns the file that `go env -w` writes.
fn env_file(user_env: &UserEnv) -> PathBuf {
    if let Some(path) = (user_env.variable)("GOENV") {
        return user_env.home.expand(&path);
    }
    let config = if cfg!(target_os = "macos") {
        user_env.home.user.join("Library/Application Support")
    } else {
        user_env.config_home()
    };
    config.join("go/env")
}

/// Puts `https://` before an entry of `GOPROXY` that is an address with no scheme, as Go does.
fn with_scheme(entry: &str) -> String {
    let is_address = entry.contains(['.', ':', '/']);
    let lacks_scheme = !entry.contains(":/") && !entry.starts_with('/');
    if is_address && lacks_scheme {
        format!("https://{entry}")
    } else {
        entry.to_owned()
    }
}
