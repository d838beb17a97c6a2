//! The tools of `host`, the runner's own MCP server.

use std::sync::Arc;

use futures_util::future::{BoxFuture, join_all};
use rmcp::model::{
    self, CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, ErrorData,
    ListToolsResult, Tool, ToolAnnotations,
};
use serde_json::{Value, json};

use super::client_tools::ClientTools;
use super::relay::{self, Answer, Context, is_offered, reshape};
use super::upstream::Upstream;

const MACHINE_INFO: &str = "machine_info";
/// What stands between a server's name and its tool's.
const SEPARATOR: &str = "__";

/// A tool with which the agent asks the person for something.
pub struct RequestTool {
    pub name: &'static str,
    /// Its description, for the agent.
    pub about: &'static str,
    /// The JSON schema of its arguments.
    pub schema: Value,
    /// What makes the request. It takes the call's arguments, and tells the agent what came of it.
    pub make: Box<dyn Fn(Value) -> BoxFuture<'static, Result<String, String>> + Send + Sync>,
}

/// All that `host` offers.
pub struct HostTools {
    /// What gives the result of `machine_info`.
    pub machine_info: Box<dyn Fn() -> Value + Send + Sync>,
    pub requests: Vec<RequestTool>,
    /// The servers whose tools it offers, each with the only ones to offer if it has such a list.
    pub servers: Vec<(Arc<Upstream>, Option<Vec<String>>)>,
    /// The tools of a session's clients, with the only ones to offer if there is such a list.
    pub client_tools: Option<(Arc<ClientTools>, Option<Vec<String>>)>,
}

impl HostTools {
    pub(super) async fn list(&self, context: &Context) -> ListToolsResult {
        let mut tools = vec![machine_info_tool()];
        for request in &self.requests {
            let schema = model::object(request.schema.clone());
            tools.push(Tool::new(request.name, request.about, schema));
        }
        tools.extend(self.tools_of_servers(context).await);
        tools.extend(self.tools_of_clients());
        ListToolsResult::with_all_items(tools)
    }

    /// Returns the servers' tools that are offered, each with its server's name before its own.
    async fn tools_of_servers(&self, context: &Context) -> Vec<Tool> {
        let listings = self
            .servers
            .iter()
            .map(|(upstream, _)| relay::all_tools(upstream, context));
        let listings = join_all(listings).await;

        let mut tools = Vec::new();
        for ((upstream, only), listed) in self.servers.iter().zip(listings) {
            // One broken server must not hide the others' tools.
            let listed = listed
                .inspect_err(|error| tracing::warn!("{}", error.message))
                .unwrap_or_default();
            for mut tool in listed {
                if is_offered(only.as_deref(), &tool.name) {
                    tool.name = format!("{}{SEPARATOR}{}", upstream.name, tool.name).into();
                    tools.push(tool);
                }
            }
        }
        tools
    }

    fn tools_of_clients(&self) -> Vec<Tool> {
        let Some((client_tools, only)) = &self.client_tools else {
            return Vec::new();
        };
        let tools = client_tools.tools.borrow();
        tools
            .iter()
            .filter(|tool| is_offered(only.as_deref(), &tool.own_name))
            .filter_map(|tool| serde_json::from_value(tool.definition.clone()).ok())
            .collect()
    }

    pub(super) async fn call(
        &self,
        mut call: CallToolRequestParams,
        context: &Context,
    ) -> Answer<CallToolResponse> {
        if call.name == MACHINE_INFO {
            let info = ContentBlock::text((self.machine_info)().to_string());
            return Ok(CallToolResult::success(vec![info]).into());
        }

        if let Some(request) = self.requests.iter().find(|tool| call.name == tool.name) {
            let arguments = call.arguments.unwrap_or_default().into();
            let result = match (request.make)(arguments).await {
                Ok(text) => CallToolResult::success(vec![ContentBlock::text(text)]),
                Err(text) => CallToolResult::error(vec![ContentBlock::text(text)]),
            };
            return Ok(result.into());
        }

        if let Some((client_tools, _)) = &self.client_tools
            && self
                .tools_of_clients()
                .iter()
                .any(|tool| tool.name == call.name)
        {
            let arguments = call.arguments.unwrap_or_default().into();
            let meta = json!(context.meta);
            let result = (client_tools.call)(call.name.into(), arguments, meta).await;
            return reshape::<CallToolResult>(result).map(Into::into);
        }

        let Some((upstream, tool)) = self.find_server_tool(&call.name) else {
            let message = format!("there is no tool {}", call.name);
            return Err(ErrorData::invalid_params(message, None));
        };
        call.name = tool.into();
        relay::call_tool(upstream, call, context).await
    }

    /// Returns the server whose tool is offered as `name`, and its own name for the tool.
    fn find_server_tool(&self, name: &str) -> Option<(&Upstream, String)> {
        for (upstream, only) in &self.servers {
            if let Some(rest) = name.strip_prefix(&upstream.name)
                && let Some(tool) = rest.strip_prefix(SEPARATOR)
                && is_offered(only.as_deref(), tool)
            {
                return Some((upstream, tool.to_owned()));
            }
        }
        None
    }
}

fn machine_info_tool() -> Tool {
    let about = "Describes the sandbox that you run in: its folder, its mode, \
        its tools and the hosts that it can reach.";
    let schema = model::object(json!({ "type": "object", "properties": {} }));
    Tool::new(MACHINE_INFO, about, schema).annotate(ToolAnnotations::new().read_only(true))
}
