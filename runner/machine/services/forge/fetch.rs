//! Fetches from one of the folder's own remotes with the person's SSH.
//!
//! The host runs `git-upload-pack` there, at the address of the person's own settings. The machine
//! gets that conversation, in which it can only read.

use std::io;
use std::sync::Arc;

use tokio::io::AsyncReadExt;
use tokio::process::Child;

use super::access::Forge;
use crate::base::failure::{Context, Result};
use crate::base::text;
use crate::forge::{Remote, Remotes, SshAddress};
use crate::link::CHUNK;
use crate::link::services::DECLINED;
use crate::machine::services::caller::Caller;

/// Carries out a fetch over SSH, and returns the caller's exit code.
///
/// `address` is the repository's as the guest would try it by HTTPS.
pub async fn fetch(
    forge: &Arc<Forge>,
    caller: &mut Caller,
    directory: &str,
    address: &str,
    may_ask: bool,
) -> Result<u8> {
    let is_meant = |remote: &Remote| {
        SshAddress::parse(&remote.address()).is_some_and(|own| {
            address == format!("https://{}/{}", own.host(), own.path.trim_matches('/'))
        })
    };
    let find = |remotes: &Remotes| remotes.for_fetching().find(is_meant);
    let Ok((remotes, remote)) = forge.own_remote(directory, find).await else {
        return Ok(DECLINED);
    };
    let resolved = remotes.resolve(&remote, false)?.address();
    // One that needs no question has been tried before HTTPS.
    let needs_question = !forge.may_read(&resolved);
    if needs_question != may_ask {
        return Ok(DECLINED);
    }
    let Some(ssh) = SshAddress::parse(&resolved) else {
        return Ok(DECLINED);
    };
    forge.require_reading(&resolved, "ssh", caller).await?;
    let child = remotes
        .upload_pack(&ssh)
        .spawn()
        .context(|| "cannot start `ssh`")?;
    relay(child, caller).await.context(|| "the fetch broke off")
}

/// Passes bytes between the caller and `ssh` until that ends, and returns the exit code.
async fn relay(mut ssh: Child, caller: &mut Caller) -> io::Result<u8> {
    let mut requests = ssh.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?;
    let mut responses = ssh.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
    let mut buffer = vec![0; CHUNK];
    let mut count = responses.read(&mut buffer).await?;
    if count == 0 {
        let complaint = ssh.wait_with_output().await?.stderr;
        let complaint = text::for_display(String::from_utf8_lossy(&complaint).trim());
        caller
            .remark(&format!("the user's `ssh` failed: {complaint}"))
            .await;
        return Ok(DECLINED);
    }
    let mut input = caller.take_input().await?;
    let send = async move {
        let _ = tokio::io::copy(&mut input, &mut requests).await;
        drop(requests);
        std::future::pending().await
    };
    let receive = async {
        while count > 0 {
            caller.print(&buffer[..count]).await?;
            count = responses.read(&mut buffer).await?;
        }
        Ok(())
    };
    let relayed = async {
        let ((), ended) = tokio::try_join!(receive, ssh.wait_with_output())?;
        Ok(u8::from(!ended.status.success()))
    };
    tokio::select! {
        code = relayed => code,
        code = send => code,
    }
}
