//! The MCP server that an agent talks to: `host`, or a relay of one of the editor's.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream, StreamExt};
use rmcp::ServerHandler;
use rmcp::model::{
    self, CallToolRequestParams, CallToolResponse, ClientRequest, ErrorData, Implementation,
    ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig, ServerNotification,
    SubscriptionFilter,
};
use rmcp::service::{NotificationContext, RoleServer, SubscriptionContext};
use tokio::sync::broadcast::error::RecvError;

use super::client_tools::ClientTools;
use super::host_tools::HostTools;
use super::relay::{self, Answer, Context, reshape};
use super::upstream::Upstream;

/// What waits until the person's folder and the agent's files are the same.
pub type Barrier = Arc<dyn Fn() -> BoxFuture<'static, ()> + Send + Sync>;

/// One MCP server, as an agent is offered it.
#[derive(Clone)]
pub struct Offer {
    backend: Arc<Backend>,
    /// Whether the agent is told when a list changes.
    notifies: bool,
    filter: ToolFilter,
    barrier: Option<Barrier>,
}

/// Which of a relayed server's tools are offered.
#[derive(Clone, Default)]
pub struct ToolFilter {
    /// If there is such a list, no other tool is.
    pub only: Option<Vec<String>>,
    pub except: Vec<String>,
}

impl ToolFilter {
    fn admits(&self, tool: &str) -> bool {
        let is_excepted = self.except.iter().any(|name| name == tool);
        relay::is_offered(self.only.as_deref(), tool) && !is_excepted
    }
}

/// What answers an offer's calls.
enum Backend {
    Host(HostTools),
    Relay(Arc<Upstream>),
}

impl Offer {
    /// Lets each tool see the agent's latest files, and the agent see those that the tool writes.
    #[must_use]
    pub fn with_barrier(self, barrier: Barrier) -> Self {
        Self {
            barrier: Some(barrier),
            ..self
        }
    }

    async fn pass_barrier(&self) {
        if let Some(barrier) = &self.barrier {
            barrier().await;
        }
    }

    /// Returns the runner's own server, `host`.
    pub fn host(tools: HostTools, notifies: bool) -> Self {
        Self::new(Backend::Host(tools), notifies)
    }

    /// Returns a server that passes the agent's requests on to `upstream`.
    pub fn relay(upstream: Arc<Upstream>, notifies: bool) -> Self {
        Self::new(Backend::Relay(upstream), notifies)
    }

    fn new(backend: Backend, notifies: bool) -> Self {
        Self {
            backend: Arc::new(backend),
            notifies,
            filter: ToolFilter::default(),
            barrier: None,
        }
    }

    /// Limits a relay to the tools that `filter` admits.
    #[must_use]
    pub fn with_filter(self, filter: ToolFilter) -> Self {
        Self { filter, ..self }
    }

    fn upstreams(&self) -> Vec<&Upstream> {
        match &*self.backend {
            Backend::Host(host) => host
                .servers
                .iter()
                .map(|(upstream, _)| &**upstream)
                .collect(),
            Backend::Relay(upstream) => vec![upstream],
        }
    }

    /// Waits until a relay's server is connected, as only then can the relay describe itself. A
    /// failure shows in the calls.
    pub(super) async fn connect(&self) {
        if let Backend::Relay(upstream) = &*self.backend {
            let _ = upstream.connect().await;
        }
    }

    pub(super) fn stop(&self) {
        self.upstreams().into_iter().for_each(Upstream::stop);
    }

    /// Returns the notifications that tell the agent of a changed list, from now on.
    fn changes(&self) -> BoxStream<'static, ServerNotification> {
        if !self.notifies {
            return stream::empty().boxed();
        }
        let mut sources: Vec<_> = self.upstreams().into_iter().map(notifications_of).collect();
        if let Backend::Host(host) = &*self.backend
            && let Some((client_tools, _)) = &host.client_tools
        {
            sources.push(changes_of(client_tools));
        }

        let is_relay = matches!(*self.backend, Backend::Relay(_));
        let is_change = move |notification: &ServerNotification| match notification {
            ServerNotification::ToolListChangedNotification(_) => true,
            ServerNotification::PromptListChangedNotification(_)
            | ServerNotification::ResourceListChangedNotification(_) => is_relay,
            _ => false,
        };
        stream::select_all(sources)
            .filter(move |notification| std::future::ready(is_change(notification)))
            .boxed()
    }
}

/// Returns a server's notifications from now on. A reader that falls behind misses some.
fn notifications_of(upstream: &Upstream) -> BoxStream<'static, ServerNotification> {
    stream::unfold(upstream.notifications(), async |mut receiver| {
        loop {
            match receiver.recv().await {
                Ok(notification) => return Some((notification, receiver)),
                Err(RecvError::Lagged(_)) => {}
                Err(RecvError::Closed) => return None,
            }
        }
    })
    .boxed()
}

/// Returns a notification for each change of the clients' tools from now on.
fn changes_of(client_tools: &ClientTools) -> BoxStream<'static, ServerNotification> {
    let mut tools = client_tools.tools.clone();
    tools.mark_unchanged();
    stream::unfold(tools, async |mut tools| {
        tools.changed().await.ok()?;
        let change = model::ToolListChangedNotification::default();
        Some((change.into(), tools))
    })
    .boxed()
}

/// Implements handler methods that a relay passes on and `host` does not have.
macro_rules! relayed {
    ($(
        $method:ident($params:ty) -> $result:ty as $output:ty,
        $request:ident::$make:ident($($default:ident)?);
    )*) => {$(
        async fn $method(&self, params: $params, context: Context) -> Answer<$output> {
            let Backend::Relay(upstream) = &*self.backend else {
                let code = model::ErrorCode::METHOD_NOT_FOUND;
                return Err(ErrorData::new(code, "this server has only tools", None));
            };
            let request = ClientRequest::$request(model::$request::$make(params$(.$default())?));
            reshape::<$result>(upstream.ask(request, &context).await?).map(Into::into)
        }
    )*};
}

impl ServerHandler for Offer {
    fn get_info(&self) -> ServerConfig {
        let mut config = ServerConfig::new(ServerCapabilities::builder().enable_tools().build());
        config.server_info = Implementation::new("acp-runner", env!("CARGO_PKG_VERSION"));
        if let Backend::Relay(upstream) = &*self.backend
            && let Some(info) = upstream.info()
        {
            let offered = &mut config.capabilities;
            offered.tools.clone_from(&info.capabilities.tools);
            offered.prompts.clone_from(&info.capabilities.prompts);
            offered.resources.clone_from(&info.capabilities.resources);
            offered
                .completions
                .clone_from(&info.capabilities.completions);
            config.instructions.clone_from(&info.instructions);
        }

        let notifies = Some(self.notifies);
        if let Some(tools) = &mut config.capabilities.tools {
            tools.list_changed = notifies;
        }
        if let Some(prompts) = &mut config.capabilities.prompts {
            prompts.list_changed = notifies;
        }
        if let Some(resources) = &mut config.capabilities.resources {
            resources.list_changed = notifies;
            resources.subscribe = None;
        }
        config
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        context: Context,
    ) -> Answer<ListToolsResult> {
        match &*self.backend {
            Backend::Host(host) => Ok(host.list(&context).await),
            Backend::Relay(upstream) => {
                let mut tools = relay::all_tools(upstream, &context).await?;
                tools.retain(|tool| self.filter.admits(&tool.name));
                Ok(ListToolsResult::with_all_items(tools))
            }
        }
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        context: Context,
    ) -> Answer<CallToolResponse> {
        self.pass_barrier().await;
        let answer = match &*self.backend {
            Backend::Host(host) => host.call(call, &context).await,
            Backend::Relay(_) if !self.filter.admits(&call.name) => Err(ErrorData::invalid_params(
                format!("the settings leave out {}", call.name),
                None,
            )),
            Backend::Relay(upstream) => relay::call_tool(upstream, call, &context).await,
        };
        self.pass_barrier().await;
        answer
    }

    relayed! {
        list_prompts(Option<PaginatedRequestParams>)
            -> model::ListPromptsResult as model::ListPromptsResult,
            ListPromptsRequest::with_param(unwrap_or_default);
        get_prompt(model::GetPromptRequestParams)
            -> model::GetPromptResult as model::GetPromptResponse,
            GetPromptRequest::new();
        list_resources(Option<PaginatedRequestParams>)
            -> model::ListResourcesResult as model::ListResourcesResult,
            ListResourcesRequest::with_param(unwrap_or_default);
        list_resource_templates(Option<PaginatedRequestParams>)
            -> model::ListResourceTemplatesResult as model::ListResourceTemplatesResult,
            ListResourceTemplatesRequest::with_param(unwrap_or_default);
        read_resource(model::ReadResourceRequestParams)
            -> model::ReadResourceResult as model::ReadResourceResponse,
            ReadResourceRequest::new();
        complete(model::CompleteRequestParams)
            -> model::CompleteResult as model::CompleteResult,
            CompleteRequest::new();
    }

    /// Starts telling a stateful client of changes, on the stream that it holds open.
    async fn on_initialized(&self, context: NotificationContext<RoleServer>) {
        let mut changes = self.changes();
        tokio::spawn(async move {
            while let Some(change) = changes.next().await
                && context.peer.send_notification(change).await.is_ok()
            {}
        });
    }

    fn accepted_subscription_filter(
        &self,
        requested: &SubscriptionFilter,
    ) -> Option<SubscriptionFilter> {
        // It is narrowed to what `get_info` advertises.
        Some(requested.clone())
    }

    /// Tells a stateless client of changes, for as long as it subscribes to them.
    async fn listen(&self, subscription: SubscriptionContext) -> Answer<()> {
        let mut changes = self.changes();
        loop {
            tokio::select! {
                () = subscription.cancelled() => return Ok(()),
                // A change that the client did not ask for is refused here, which is right.
                Some(change) = changes.next() => drop(subscription.sink().send(change).await),
            }
        }
    }
}
