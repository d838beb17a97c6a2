//! Passes an agent's requests for tools on to a server of the host's.

use rmcp::RoleServer;
use rmcp::model::{
    CallToolRequest, CallToolRequestParams, CallToolResponse, CallToolResult, ClientRequest,
    ErrorData, ListToolsRequest, ListToolsResult, PaginatedRequestParams, Tool,
};
use rmcp::service::RequestContext;

use super::upstream::Upstream;

/// The most pages of a server's tools that are read.
const MAX_PAGES: usize = 100;

/// The context of a request of the agent's.
pub type Context = RequestContext<RoleServer>;
pub type Answer<T> = Result<T, ErrorData>;

/// Returns whether `only` has the tool. With no list, every tool is offered.
pub fn is_offered(only: Option<&[String]>, tool: &str) -> bool {
    only.is_none_or(|only| only.iter().any(|name| name == tool))
}

/// Returns a server's tools, from all of its pages.
pub async fn all_tools(upstream: &Upstream, context: &Context) -> Answer<Vec<Tool>> {
    let mut tools = Vec::new();
    let mut cursor = None;
    for _ in 0..MAX_PAGES {
        let params = PaginatedRequestParams::default().with_cursor(cursor);
        let request = ClientRequest::ListToolsRequest(ListToolsRequest::with_param(params));
        let page: ListToolsResult = reshape(upstream.ask(request, context).await?)?;
        tools.extend(page.tools);
        cursor = page.next_cursor;
        if cursor.is_none() {
            break;
        }
    }
    Ok(tools)
}

pub async fn call_tool(
    upstream: &Upstream,
    call: CallToolRequestParams,
    context: &Context,
) -> Answer<CallToolResponse> {
    let request = ClientRequest::CallToolRequest(CallToolRequest::new(call));
    let result = upstream.ask(request, context).await?;
    reshape::<CallToolResult>(result).map(Into::into)
}

/// Reads a result as a `T`. Results are parsed by their shape alone, so the variant that one came
/// as is only a guess.
pub fn reshape<T: serde::de::DeserializeOwned>(result: impl serde::Serialize) -> Answer<T> {
    serde_json::to_value(result)
        .and_then(serde_json::from_value)
        .map_err(|error| {
            ErrorData::internal_error(format!("the server's answer is malformed: {error}"), None)
        })
}
