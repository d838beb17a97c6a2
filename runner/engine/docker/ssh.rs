//! Reaches an engine over `ssh://` as the Docker CLI does, so the person's own ssh settings hold.

use std::io;
use std::os::fd::OwnedFd;
use std::process::Stdio;
use std::task::{Context, Poll};
use std::time::Duration;

use bollard::{API_DEFAULT_VERSION, BollardRequest, Docker};
use futures_util::FutureExt;
use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;
use tokio::process::{Child, Command};
use url::Url;

use super::ApiError;

/// How long ssh's standard error is still read after it has ended.
const STDERR_GRACE: Duration = Duration::from_millis(200);

/// Opens connections to the engine at this address. Each connection is one `ssh`, which the client
/// keeps for later requests.
#[derive(Clone)]
struct Dialer(Url);

/// Returns a client that reaches the engine through `ssh`.
pub fn connect(address: &str) -> Result<Docker, ApiError> {
    let client = Client::builder(TokioExecutor::new()).build(Dialer(address.parse()?));
    let transport = move |request: BollardRequest| {
        let answer = client.request(request);
        async { Ok(answer.await?) }
    };
    Docker::connect_with_custom_transport(transport, Some("http://engine"), 0, API_DEFAULT_VERSION)
}

impl Dialer {
    fn dial(&self) -> io::Result<UnixStream> {
        // A socket and not two pipes, so that one direction can be closed.
        let (near, far) = std::os::unix::net::UnixStream::pair()?;
        let mut ssh = self.command();
        ssh.stdin(OwnedFd::from(far.try_clone()?))
            .stdout(OwnedFd::from(far.try_clone()?));
        let child = ssh
            .stderr(Stdio::piped())
            .spawn()
            .map_err(|error| io::Error::other(format!("cannot run ssh: {error}")))?;
        tokio::spawn(async {
            report_failure(child).await;
            // Closed last, or the runner could fail and exit before it has shown ssh's reason.
            drop(far);
        });
        near.set_nonblocking(true)?;
        UnixStream::from_std(near)
    }

    /// Returns the `ssh` command whose standard streams lead to the engine.
    fn command(&self) -> Command {
        let url = &self.0;
        let mut ssh = Command::new("ssh");
        ssh.args(["-T", "-o", "ConnectTimeout=10"]);
        if !url.username().is_empty() {
            ssh.args(["-l", url.username()]);
        }
        if let Some(port) = url.port() {
            ssh.args(["-p", &port.to_string()]);
        }
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        ssh.args(["--", host, "docker"]);
        if url.path().len() > 1 {
            let socket = format!("unix://{}", url.path());
            ssh.args(["--host", &crate::base::text::shell_word(&socket)]);
        }
        ssh.args(["system", "dial-stdio"]);
        ssh
    }
}

/// Waits for ssh to end, and shows what it printed if it has failed.
async fn report_failure(mut ssh: Child) {
    let Some(mut stderr) = ssh.stderr.take() else {
        return;
    };
    let mut complaints = Vec::new();
    tokio::select! {
        _ = stderr.read_to_end(&mut complaints) => {}
        // A proxy command or a connection master can hold stderr open after ssh has gone.
        () = ssh.wait().then(|_| tokio::time::sleep(STDERR_GRACE)) => {}
    }
    if ssh.wait().await.is_ok_and(|status| !status.success()) {
        tracing::warn!("{}", String::from_utf8_lossy(&complaints).trim());
    }
}

impl tower_service::Service<hyper::Uri> for Dialer {
    type Response = TokioIo<UnixStream>;
    type Error = io::Error;
    type Future = std::future::Ready<io::Result<Self::Response>>;

    fn poll_ready(&mut self, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: hyper::Uri) -> Self::Future {
        std::future::ready(self.dial().map(TokioIo::new))
    }
}
