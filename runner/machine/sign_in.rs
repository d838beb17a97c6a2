//! Sets the state volume's sign-in right at each start, and says what is there.

use std::io;
use std::path::Path;

use serde_json::{Value, json};

use super::seed::{merge, read_back, remove, write_back};

use crate::base::secret::STAND_IN_PREFIX;
use crate::config::record::{Agent, Choice};
use crate::config::sign_in::Tokens;
use crate::engine::archive::OWNER_ONLY;
use crate::link::Files;

/// The most bytes that are read of a sign-in's file, far above any file of tokens.
const MAX_LOGIN_FILE: u64 = 16 << 20;

/// What one start does about sign-ins.
pub enum Intent {
    /// Nothing, since an agent may be running on the same state.
    Leave,
    /// The agent is about to sign in.
    Login,
    /// The agent is about to run, with these stand-ins if the host holds its sign-in.
    Run(Option<Value>),
}

/// Returns whether the state holds one of the files in which the row says a sign-in is kept.
pub async fn is_in_state(agent: &Agent, files: &mut Files) -> io::Result<bool> {
    for file in agent.row.login.files.values() {
        let path = Path::new(&agent.machine.state).join(file);
        // Some agents write `{}` at their first start.
        let content = files.read(&path, MAX_LOGIN_FILE).await?.unwrap_or_default();
        if content.iter().any(u8::is_ascii_alphanumeric) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Writes or removes the stand-ins of a sign-in.
///
/// Returns whether the state has OAuth tokens of its own. `files` holds the state's lock.
pub async fn settle(agent: &Agent, intent: &Intent, files: &mut Files) -> io::Result<bool> {
    if let Some(choice) = &agent.row.login.choice {
        choose(agent, choice, intent, files).await?;
    }
    let (Some(oauth), Intent::Run(stand_ins)) = (&agent.row.login.oauth, intent) else {
        return Ok(false);
    };
    let path = Path::new(&agent.machine.state).join(&oauth.file);
    let held = read_back(files, &path).await?;
    let has_stand_ins = held.to_string().contains(STAND_IN_PREFIX);
    match stand_ins {
        Some(file) if *file != held => {
            files
                .write(&path, OWNER_ONLY, file.to_string().as_bytes())
                .await?
        }
        None if has_stand_ins && !agent.has_sign_in => files.remove(&path).await?,
        None if !has_stand_ins => return Ok(Tokens::take_from(held, oauth).is_some()),
        _ => {}
    }
    Ok(false)
}

/// Sets the field by which the agent chooses between a key and its sign-in.
///
/// A sign-in that was finished stays chosen. One that was not would make the agent wait for a code.
async fn choose(
    agent: &Agent,
    choice: &Choice,
    intent: &Intent,
    files: &mut Files,
) -> io::Result<()> {
    let path = Path::new(&agent.machine.state).join(&choice.target);
    let before = read_back(files, &path).await?;
    let held = choice
        .field
        .split('.')
        .fold(&before, |value, name| &value[name]);
    let is_sign_in = *held == choice.signed_in;
    if matches!(intent, Intent::Leave) || (is_sign_in && is_in_state(agent, files).await?) {
        return Ok(());
    }
    let wanted = agent.keys().find_map(|key| choice.keys.get(key));
    let mut after = before.clone();
    if let Some(wanted) = wanted
        && matches!(intent, Intent::Run(_))
    {
        let mut setting = json!(wanted);
        for name in choice.field.rsplit('.') {
            setting = json!({ name: setting });
        }
        merge(&mut after, &setting);
    } else if is_sign_in || matches!(intent, Intent::Login) {
        remove(&mut after, &choice.field);
    }
    if after != before {
        write_back(files, &path, &after).await?;
    }
    Ok(())
}
