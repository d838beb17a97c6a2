//! The runner's connection to an MCP server of the host's.

use std::io;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use hyper::header::{HeaderMap, HeaderName, HeaderValue};
use rmcp::model::{
    CancelledNotificationParam, ClientConfig, ClientRequest, ClientResult, ErrorData,
    Implementation, ProtocolVersion, ServerNotification, ServerPeerInfo, ServerRequest,
    ServerResult, SubscriptionFilter,
};
use rmcp::service::{
    ClientInitializeError, NotificationContext, PeerRequestOptions, RequestContext, RunningService,
    ServiceError, Subscription, serve_client_with_lifecycle_and_ct as serve_client,
};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::{ClientLifecycleMode, Peer, RoleClient, RoleServer, Service};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::sync::{OnceCell, broadcast};
use tokio_util::sync::CancellationToken;

use crate::base::failure::{Context, Result};
use crate::base::{net, secret};

/// How long a server has to start. `npx` may have to download the server first.
const START_TIMEOUT: Duration = Duration::from_mins(1);
/// The time between closing a server's stdin and killing it.
const EXIT_GRACE: Duration = Duration::from_secs(1);
/// How long a server has to accept a subscription.
const SUBSCRIBE_TIMEOUT: Duration = Duration::from_secs(2);
/// The pause before a subscription that has ended is renewed.
const RESUBSCRIBE_DELAY: Duration = Duration::from_secs(2);
/// How many of a server's notifications are kept for a reader that is behind.
const NOTIFICATION_BACKLOG: usize = 256;

type Connection = RunningService<RoleClient, ClientService>;

/// How a server is reached. It has no `Debug`: variables and headers hold tokens.
pub enum Transport {
    Stdio {
        command: String,
        args: Vec<String>,
        env: Vec<(String, String)>,
        cwd: PathBuf,
    },
    Http {
        url: String,
        headers: Vec<(String, String)>,
    },
}

/// One MCP server of the host's, to which the runner is the client.
pub struct Upstream {
    pub name: String,
    transport: Transport,
    /// The one connection. A server that has died is not started again, since it would have
    /// forgotten its state.
    connection: OnceCell<Connection>,
    notifications: broadcast::Sender<ServerNotification>,
    stopped: CancellationToken,
}

impl Upstream {
    /// Starts connecting at once, while the agent is still opening its session.
    pub fn start(name: &str, transport: Transport) -> Arc<Self> {
        let upstream = Arc::new(Self {
            name: name.to_owned(),
            transport,
            connection: OnceCell::new(),
            notifications: broadcast::Sender::new(NOTIFICATION_BACKLOG),
            stopped: CancellationToken::new(),
        });
        let starting = upstream.clone();
        tokio::spawn(async move {
            let connected = starting.stopped.run_until_cancelled(starting.connect());
            if let Some(Err(failure)) = connected.await {
                tracing::warn!("{failure}");
            }
        });
        upstream
    }

    pub fn stop(&self) {
        self.stopped.cancel();
    }

    pub fn notifications(&self) -> broadcast::Receiver<ServerNotification> {
        self.notifications.subscribe()
    }

    /// Returns what the server said of itself, once it is connected.
    pub fn info(&self) -> Option<Arc<ServerPeerInfo>> {
        self.connection.get()?.peer_info()
    }

    /// Returns the connection, and makes it if there is none yet.
    pub(super) async fn connect(&self) -> Result<&Connection> {
        let connect = async || {
            tokio::time::timeout(START_TIMEOUT, self.start_either_way())
                .await
                .unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
        };
        self.connection
            .get_or_try_init(connect)
            .await
            .context(|| format!("MCP server {} did not start", self.name))
    }

    /// Shakes hands, or else connects as to a server that has no handshake.
    ///
    /// The handshake comes first, since many older servers ignore or end at any other first word.
    async fn start_either_way(&self) -> io::Result<Connection> {
        let failed = |words: String| io::Error::other(self.without_address(&words));
        let refusal = match Box::pin(self.attempt(ClientLifecycleMode::Initialize)).await? {
            Ok(connection) => return Ok(connection),
            Err(error) if self.may_have_no_handshake(&error) => error.to_string(),
            Err(error) => return Err(failed(error.to_string())),
        };

        let preferred_versions = vec![ProtocolVersion::V_2026_07_28];
        let lifecycle = ClientLifecycleMode::Discover { preferred_versions };
        let connection = Box::pin(self.attempt(lifecycle))
            .await?
            .map_err(|error| failed(format!("{refusal}; and with no handshake: {error}")))?;
        self.follow_changes(connection.peer().clone()).await;
        Ok(connection)
    }

    fn may_have_no_handshake(&self, error: &ClientInitializeError) -> bool {
        // Over HTTP, a refusal may be a bare status.
        matches!(error, ClientInitializeError::JsonRpcError(_))
            || matches!(self.transport, Transport::Http { .. })
    }

    /// Starts or dials the server afresh. The inner error is the server's own.
    async fn attempt(
        &self,
        lifecycle: ClientLifecycleMode,
    ) -> io::Result<Result<Connection, ClientInitializeError>> {
        let service = ClientService(self.notifications.clone());
        let stopped = self.stopped.child_token();
        match &self.transport {
            Transport::Stdio {
                command,
                args,
                env,
                cwd,
            } => {
                let mut child = tokio::process::Command::new(command)
                    .args(args)
                    .envs(env.iter().cloned())
                    .current_dir(cwd)
                    .kill_on_drop(true)
                    .stdin(Stdio::piped())
                    .stdout(Stdio::piped())
                    .stderr(Stdio::piped())
                    .spawn()?;
                let stdout = child.stdout.take().expect("it was piped");
                let stdin = child.stdin.take().expect("it was piped");
                let supervisor = tokio::spawn(supervise(self.name.clone(), child, stopped.clone()));

                let pipes = (stdout, stdin);
                let connected = serve_client(service, pipes, lifecycle, stopped.clone()).await;
                if let Err(error) = &connected
                    && self.may_have_no_handshake(error)
                {
                    // The next process may need a lock or a port that this one has.
                    stopped.cancel();
                    let _ = supervisor.await;
                }
                Ok(connected)
            }
            Transport::Http { url, headers } => {
                let transport = http_transport(url, headers)?;
                Ok(serve_client(service, transport, lifecycle, stopped).await)
            }
        }
    }

    /// Subscribes to the changes of a server with no handshake, which tells of none unasked.
    async fn follow_changes(&self, server: Peer<RoleClient>) {
        let Some(info) = server.peer_info() else {
            return;
        };
        let lists = SubscriptionFilter::builder()
            .tools_list_changed()
            .prompts_list_changed()
            .resources_list_changed();
        let wanted = lists.build().supported_by(&info.capabilities);
        if wanted == SubscriptionFilter::new() {
            return;
        }

        // The first is awaited here, so that no call's change comes before it.
        let mut next = subscribe(&server, &wanted).await;
        let notifications = self.notifications.clone();
        tokio::spawn(self.stopped.clone().run_until_cancelled_owned(async move {
            while let Some(mut subscription) = next {
                while let Ok(Some(change)) = subscription.next().await {
                    drop(notifications.send(change));
                }
                tokio::time::sleep(RESUBSCRIBE_DELAY).await;
                next = subscribe(&server, &wanted).await;
            }
        }));
    }

    /// Returns a message without secrets or the server's address. An address can hold a token, and
    /// errors go to the agent.
    fn without_address(&self, message: &str) -> String {
        let Transport::Http { url, .. } = &self.transport else {
            return secret::mask(message);
        };
        let normalised = match url::Url::parse(url) {
            Ok(parsed) => parsed.into(),
            Err(_) => url.clone(),
        };
        let message = message
            .replace(&normalised, "its address")
            .replace(url, "its address");
        secret::mask(&message)
    }

    /// Returns the error that the agent gets for a failed request.
    fn error_for_agent(&self, error: ServiceError) -> ErrorData {
        if let ServiceError::McpError(error) = error {
            return error;
        }
        let cause = self.without_address(&error.to_string());
        ErrorData::internal_error(format!("MCP server {} failed: {cause}", self.name), None)
    }

    /// Passes on one of the agent's requests, with its progress and its cancellation.
    pub async fn ask(
        &self,
        request: ClientRequest,
        asker: &RequestContext<RoleServer>,
    ) -> Result<ServerResult, ErrorData> {
        let failed = |error| self.error_for_agent(error);
        let server = self
            .connect()
            .await
            .map_err(|failure| ErrorData::internal_error(failure.to_string(), None))?;
        let mut notifications = self.notifications();
        let handle = server
            .send_cancellable_request(request, PeerRequestOptions::no_options())
            .await
            .map_err(failed)?;

        let id = handle.id.clone();
        let our_token = handle.progress_token.clone();
        let mut answer = std::pin::pin!(handle.await_response());
        loop {
            tokio::select! {
                biased;
                Ok(notification) = notifications.recv() => {
                    if let ServerNotification::ProgressNotification(mut progress) = notification
                        && progress.params.progress_token == our_token
                        && let Some(their_token) = asker.meta.get_progress_token()
                    {
                        progress.params.progress_token = their_token;
                        let _ = asker.peer.notify_progress(progress.params).await;
                    }
                }
                answer = &mut answer => return answer.map_err(failed),
                () = asker.ct.cancelled() => {
                    let cancelled = CancelledNotificationParam::new(Some(id), None);
                    let _ = server.notify_cancelled(cancelled).await;
                    return Err(ErrorData::internal_error("cancelled", None));
                }
            }
        }
    }
}

/// Returns the transport to a server at `url`, which sends `headers` with every request.
fn http_transport(
    url: &str,
    headers: &[(String, String)],
) -> io::Result<StreamableHttpClientTransport<reqwest::Client>> {
    let invalid = || io::Error::other("one of its headers is not valid in HTTP");
    let mut default_headers = HeaderMap::new();
    for (name, value) in headers {
        let name = HeaderName::try_from(name).map_err(|_| invalid())?;
        let value = HeaderValue::try_from(value).map_err(|_| invalid())?;
        default_headers.insert(name, value);
    }
    let client = net::http_client()
        .redirect(same_server_only())
        .default_headers(default_headers)
        .build()
        .map_err(io::Error::other)?;

    let mut config = StreamableHttpClientTransportConfig::with_uri(url);
    config.max_sse_event_size = super::MAX_MESSAGE;
    Ok(StreamableHttpClientTransport::with_client(client, config))
}

/// Returns a subscription to the `wanted` changes, if the server accepts one in time.
async fn subscribe(server: &Peer<RoleClient>, wanted: &SubscriptionFilter) -> Option<Subscription> {
    let accepted = tokio::time::timeout(SUBSCRIBE_TIMEOUT, server.listen(wanted.clone())).await;
    accepted.ok()?.ok()
}

/// Logs a server's stderr until it ends. Once it is `stopped`, it is killed after a grace period.
async fn supervise(name: String, mut child: tokio::process::Child, stopped: CancellationToken) {
    let mut lines = BufReader::new(child.stderr.take().expect("it was piped")).split(b'\n');
    let log = async {
        while let Ok(Some(line)) = lines.next_segment().await {
            tracing::debug!("MCP server {name}: {}", String::from_utf8_lossy(&line));
        }
    };
    let grace_over = async {
        stopped.cancelled().await;
        tokio::time::sleep(EXIT_GRACE).await;
    };
    tokio::select! {
        ((), status) = async { tokio::join!(log, child.wait()) } => match status {
            Ok(status) if !stopped.is_cancelled() => {
                tracing::warn!("MCP server {name} ended ({status})");
            }
            _ => {}
        },
        () = grace_over => {}
    }
}

/// The runner's side of a connection, which passes notifications on. It offers the server nothing:
/// sampling, roots and elicitation stop here.
pub(super) struct ClientService(broadcast::Sender<ServerNotification>);

impl Service<RoleClient> for ClientService {
    async fn handle_request(
        &self,
        request: ServerRequest,
        _: RequestContext<RoleClient>,
    ) -> Result<ClientResult, ErrorData> {
        match request {
            ServerRequest::PingRequest(_) => Ok(ClientResult::empty(())),
            _ => Err(ErrorData::new(
                rmcp::model::ErrorCode::METHOD_NOT_FOUND,
                "acp-runner does not offer this",
                None,
            )),
        }
    }

    async fn handle_notification(
        &self,
        notification: ServerNotification,
        _: NotificationContext<RoleClient>,
    ) -> Result<(), ErrorData> {
        // Nobody may be listening yet.
        drop(self.0.send(notification));
        Ok(())
    }

    fn get_info(&self) -> ClientConfig {
        let mut config = ClientConfig::default();
        config.client_info = Implementation::new("acp-runner", env!("CARGO_PKG_VERSION"));
        config.protocol_version = ProtocolVersion::V_2025_11_25;
        config
    }
}

/// Returns a policy that follows one redirect, within the same server. Many servers send `/mcp` on
/// to `/mcp/`. Any other redirect would carry the headers elsewhere.
fn same_server_only() -> reqwest::redirect::Policy {
    reqwest::redirect::Policy::custom(|attempt| match attempt.previous() {
        [first] if first.origin() == attempt.url().origin() => attempt.follow(),
        _ => attempt.stop(),
    })
}
