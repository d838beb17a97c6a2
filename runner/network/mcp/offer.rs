//! The MCP server that an agent talks to: `host`, or a relay of one of the editor's.

use std::sync::Arc;

use futures_util::future::{BoxFuture, join_all};
use futures_util::stream::{self, BoxStream, StreamExt};
use rmcp::model::{
    self, CallToolRequestParams, CallToolResponse, CallToolResult, ClientRequest, ContentBlock,
    ErrorData, Implementation, ListToolsResult, PaginatedRequestParams, ServerCapabilities,
    ServerConfig, ServerNotification, SubscriptionFilter, Tool, ToolAnnotations,
};
use rmcp::service::{NotificationContext, RequestContext, SubscriptionContext};
use rmcp::{RoleServer, ServerHandler};
use serde_json::{Value, json};
use tokio::sync::broadcast::error::RecvError;

use super::{ClientTools, ToolDefinition, Upstream};

const MACHINE_INFO: &str = "machine_info";
/// Between a server's name and its tool's, in `host`.
const SEPARATOR: &str = "__";
const MAX_PAGES: usize = 100;

/// A tool with which the agent asks the person for something.
pub struct RequestTool {
    pub name: &'static str,
    pub about: &'static str,
    pub schema: Value,
    /// It takes the call's arguments, and tells the agent what came of it.
    pub make: Box<dyn Fn(Value) -> BoxFuture<'static, Result<String, String>> + Send + Sync>,
}

/// It waits until the person's folder and the agent's files are the same.
pub type Barrier = Arc<dyn Fn() -> BoxFuture<'static, ()> + Send + Sync>;

type Context = RequestContext<RoleServer>;
type Answer<T> = Result<T, ErrorData>;

#[derive(Clone)]
pub struct Offer {
    kind: Arc<Kind>,
    /// Whether the agent is told when a list changes.
    notifies: bool,
    filter: ToolFilter,
    barrier: Option<Barrier>,
}

/// Which of a relayed server's tools are offered.
#[derive(Clone, Default)]
pub struct ToolFilter {
    pub only: Option<Vec<String>>,
    pub except: Vec<String>,
}

impl ToolFilter {
    fn admits(&self, tool: &str) -> bool {
        is_offered(self.only.as_deref(), tool) && !is_offered(Some(&self.except), tool)
    }
}

enum Kind {
    Host(HostTools),
    Relay(Arc<Upstream>),
}

pub struct HostTools {
    pub machine_info: Box<dyn Fn() -> Value + Send + Sync>,
    pub requests: Vec<RequestTool>,
    /// Each with the only tools to offer of it, if it has such a list.
    pub servers: Vec<(Arc<Upstream>, Option<Vec<String>>)>,
    /// The tools of a session's clients, with the only ones to offer if there is such a list.
    pub client_tools: Option<(Arc<ClientTools>, Option<Vec<String>>)>,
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

    pub fn host(tools: HostTools, notifies: bool) -> Self {
        Self {
            kind: Arc::new(Kind::Host(tools)),
            notifies,
            filter: ToolFilter::default(),
            barrier: None,
        }
    }

    pub fn relay(upstream: Arc<Upstream>, notifies: bool) -> Self {
        Self {
            kind: Arc::new(Kind::Relay(upstream)),
            notifies,
            filter: ToolFilter::default(),
            barrier: None,
        }
    }

    #[must_use]
    pub fn with_only(self, filter: ToolFilter) -> Self {
        Self { filter, ..self }
    }

    fn upstreams(&self) -> Vec<&Upstream> {
        match &*self.kind {
            Kind::Host(host) => host
                .servers
                .iter()
                .map(|(upstream, _)| &**upstream)
                .collect(),
            Kind::Relay(upstream) => vec![upstream],
        }
    }

    /// A relay can describe itself only once its server has. A failure shows in the calls.
    pub(super) async fn wake(&self) {
        if let Kind::Relay(upstream) = &*self.kind {
            let _ = upstream.connect().await;
        }
    }

    pub(super) fn stop(&self) {
        self.upstreams().into_iter().for_each(Upstream::stop);
    }

    fn changes(&self) -> BoxStream<'static, ServerNotification> {
        let is_relay = matches!(*self.kind, Kind::Relay(_));
        let each = self
            .upstreams()
            .into_iter()
            .filter(|_| self.notifies)
            .map(|upstream| {
                stream::unfold(
                    upstream.notifications(),
                    async |mut receiver| match receiver.recv().await {
                        Err(RecvError::Closed) => None,
                        received => Some((received.ok(), receiver)),
                    },
                )
                .boxed()
            });
        let is_change = move |notification: &ServerNotification| match notification {
            ServerNotification::ToolListChangedNotification(_) => true,
            ServerNotification::PromptListChangedNotification(_)
            | ServerNotification::ResourceListChangedNotification(_) => is_relay,
            _ => false,
        };
        let client_tools = match &*self.kind {
            Kind::Host(host) => host.client_tools.as_ref().filter(|_| self.notifies),
            Kind::Relay(_) => None,
        };
        let of_client = client_tools.map(|(client_tools, _)| {
            let mut tools = client_tools.tools.clone();
            tools.mark_unchanged();
            stream::unfold(tools, async |mut tools| {
                tools.changed().await.ok()?;
                Some((
                    Some(model::ToolListChangedNotification::default().into()),
                    tools,
                ))
            })
            .boxed()
        });
        stream::select_all(each.chain(of_client))
            .filter_map(move |received| std::future::ready(received.filter(is_change)))
            .boxed()
    }
}

impl HostTools {
    fn of_client(&self) -> Vec<Tool> {
        let Some((client_tools, only)) = &self.client_tools else {
            return Vec::new();
        };
        let is_admitted = |tool: &&ToolDefinition| is_offered(only.as_deref(), &tool.own_name);
        let tools = client_tools.tools.borrow();
        tools
            .iter()
            .filter(is_admitted)
            .filter_map(|tool| serde_json::from_value(tool.definition.clone()).ok())
            .collect()
    }

    async fn list(&self, context: &Context) -> ListToolsResult {
        let about = "Describes the sandbox that you run in: its folder, its mode, \
            its tools and the hosts that it can reach.";
        let schema = model::object(json!({ "type": "object", "properties": {} }));
        let mut tools = vec![
            Tool::new(MACHINE_INFO, about, schema).annotate(ToolAnnotations::new().read_only(true)),
        ];
        tools.extend(self.requests.iter().map(|request| {
            Tool::new(
                request.name,
                request.about,
                model::object(request.schema.clone()),
            )
        }));
        let listed = join_all(
            self.servers
                .iter()
                .map(|(upstream, _)| all_tools(upstream, context)),
        )
        .await;
        for ((upstream, only), listed) in self.servers.iter().zip(listed) {
            // One broken server must not hide the others' tools.
            let listed = listed
                .inspect_err(|error| tracing::warn!("{}", error.message))
                .unwrap_or_default();
            tools.extend(
                listed
                    .into_iter()
                    .filter(|tool| is_offered(only.as_deref(), &tool.name))
                    .map(|mut tool| {
                        tool.name = format!("{}{SEPARATOR}{}", upstream.name, tool.name).into();
                        tool
                    }),
            );
        }
        tools.extend(self.of_client());
        ListToolsResult::with_all_items(tools)
    }

    async fn call(
        &self,
        mut call: CallToolRequestParams,
        context: &Context,
    ) -> Answer<CallToolResponse> {
        if call.name == MACHINE_INFO {
            return Ok(CallToolResult::success(vec![ContentBlock::text(
                (self.machine_info)().to_string(),
            )])
            .into());
        }
        if let Some(request) = self
            .requests
            .iter()
            .find(|request| call.name == request.name)
        {
            let result = match (request.make)(call.arguments.unwrap_or_default().into()).await {
                Ok(said) => CallToolResult::success(vec![ContentBlock::text(said)]),
                Err(said) => CallToolResult::error(vec![ContentBlock::text(said)]),
            };
            return Ok(result.into());
        }
        if let Some((client_tools, _)) = &self.client_tools
            && self.of_client().iter().any(|tool| tool.name == call.name)
        {
            let input = call.arguments.unwrap_or_default().into();
            let result = (client_tools.call)(call.name.into(), input, json!(context.meta)).await;
            return reshape::<CallToolResult>(result).map(Into::into);
        }
        let found = self.servers.iter().find_map(|(upstream, only)| {
            let tool = call
                .name
                .strip_prefix(&upstream.name)?
                .strip_prefix(SEPARATOR)?;
            is_offered(only.as_deref(), tool).then(|| (upstream, tool.to_owned()))
        });
        let (upstream, tool) = found.ok_or_else(|| {
            ErrorData::invalid_params(format!("there is no tool {}", call.name), None)
        })?;
        call.name = tool.into();
        call_upstream(upstream, call, context).await
    }
}

fn is_offered(only: Option<&[String]>, tool: &str) -> bool {
    only.is_none_or(|only| only.iter().any(|name| name == tool))
}

async fn all_tools(upstream: &Upstream, context: &Context) -> Answer<Vec<Tool>> {
    let mut tools = Vec::new();
    let mut cursor = None;
    for _ in 0..MAX_PAGES {
        let request = model::ListToolsRequest::with_param(
            PaginatedRequestParams::default().with_cursor(cursor),
        );
        let page: ListToolsResult = reshape(
            upstream
                .ask(ClientRequest::ListToolsRequest(request), context)
                .await?,
        )?;
        tools.extend(page.tools);
        cursor = page.next_cursor;
        if cursor.is_none() {
            break;
        }
    }
    Ok(tools)
}

async fn call_upstream(
    upstream: &Upstream,
    call: CallToolRequestParams,
    context: &Context,
) -> Answer<CallToolResponse> {
    let result = upstream
        .ask(
            ClientRequest::CallToolRequest(model::CallToolRequest::new(call)),
            context,
        )
        .await?;
    reshape::<CallToolResult>(result).map(Into::into)
}

/// Results are parsed by their shape alone, so the variant is only a guess.
fn reshape<T: serde::de::DeserializeOwned>(result: impl serde::Serialize) -> Answer<T> {
    serde_json::to_value(result)
        .and_then(serde_json::from_value)
        .map_err(|error| {
            ErrorData::internal_error(format!("the server's answer is malformed: {error}"), None)
        })
}

/// Implements handler methods that a relay passes on and `host` does not have.
macro_rules! relayed {
    ($(
        $method:ident($params:ty) -> $result:ty as $output:ty,
        $request:ident::$make:ident($($default:ident)?);
    )*) => {$(
        async fn $method(&self, params: $params, context: Context) -> Answer<$output> {
            let Kind::Relay(upstream) = &*self.kind else {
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
        if let Kind::Relay(upstream) = &*self.kind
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
        config
            .capabilities
            .tools
            .iter_mut()
            .for_each(|tools| tools.list_changed = notifies);
        config
            .capabilities
            .prompts
            .iter_mut()
            .for_each(|prompts| prompts.list_changed = notifies);
        config
            .capabilities
            .resources
            .iter_mut()
            .for_each(|resources| (resources.list_changed, resources.subscribe) = (notifies, None));
        config
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        context: Context,
    ) -> Answer<ListToolsResult> {
        match &*self.kind {
            Kind::Host(host) => Ok(host.list(&context).await),
            Kind::Relay(upstream) => {
                let mut tools = all_tools(upstream, &context).await?;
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
        let answer = match &*self.kind {
            Kind::Host(host) => host.call(call, &context).await,
            Kind::Relay(_) if !self.filter.admits(&call.name) => Err(ErrorData::invalid_params(
                format!("the settings leave out {}", call.name),
                None,
            )),
            Kind::Relay(upstream) => call_upstream(upstream, call, &context).await,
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

    /// A stateful client hears of changes on the stream that it holds open.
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

    /// A stateless client subscribes to them.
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
