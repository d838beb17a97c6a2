//! A mock of GitHub's API, for the real `gh`.

use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::Project;
use crate::support::{serve, tool};

pub const TOKEN: &str = "gho_persons-token-0123456789";
pub const PULL_REQUEST: &str = "https://github.com/acme/shop/pull/7";

/// The one repository that the mock has, and what it has been asked.
#[derive(Default)]
pub struct MockGitHub {
    /// What each request was about: its path, and a query's variables.
    pub requests: Vec<String>,
    /// The fields with which the pull request was opened, as they have been edited since.
    pub pull_request: Option<Value>,
    pub comments: Vec<String>,
}

pub type GitHub = Arc<Mutex<MockGitHub>>;

impl Project {
    /// Gives the person the real `gh`, signed in to a mock. `others` are further names and ports.
    pub(super) fn add_github(&mut self, part: &str, others: &[(&str, u16)]) -> GitHub {
        let github = GitHub::default();
        let shared = github.clone();
        let answer = move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| {
            let response = shared
                .lock()
                .unwrap()
                .answer(&method, &uri, &headers, &body);
            std::future::ready(response)
        };
        let port = serve(axum::Router::new().fallback(answer));
        self.host
            .behind_proxy(part, &[&[("api.github.com", port)], others].concat());
        let programs = self.host.folder("bin");
        std::fs::copy(tool("forge/bin/gh"), programs.join("gh")).unwrap();
        let path = format!("{}:{}", programs.display(), std::env::var("PATH").unwrap());
        self.host
            .env
            .extend([("PATH", path), ("GH_TOKEN", TOKEN.into())]);
        github
    }
}

impl MockGitHub {
    fn answer(&mut self, method: &Method, uri: &Uri, headers: &HeaderMap, body: &[u8]) -> Response {
        let given = headers.get("authorization");
        if !given.is_some_and(|value| value.to_str().unwrap().ends_with(TOKEN)) {
            return StatusCode::UNAUTHORIZED.into_response();
        }
        let body: Value = serde_json::from_slice(body).unwrap_or_default();
        self.requests.push(format!("{uri} {}", body["variables"]));
        let job = json!({ "id": 5, "run_id": 9, "name": "test", "status": "completed",
            "conclusion": "failure", "steps": [] });
        let answer = match uri.path().trim_start_matches("/repos/acme/shop/") {
            "/graphql" => json!({ "data": self.query(&body) }),
            "pulls" => {
                let open = self.pull_request.iter();
                open.map(
                    |own| json!({ "number": 7, "html_url": PULL_REQUEST, "body": own["body"] }),
                )
                .collect()
            }
            "pulls/7" if method == Method::PATCH => {
                let fields = self.pull_request.as_mut().unwrap().as_object_mut().unwrap();
                fields.extend(body.as_object().unwrap().clone());
                json!({})
            }
            "pulls/7" => return "diff --git a/a b/a\n".into_response(),
            "issues/3" => json!({ "title": "--mend $(it)", "body": "It is `broken`." }),
            "actions/runs/9" => json!({ "id": 9, "status": "completed", "workflow_id": 1,
                "jobs_url": "https://api.github.com/repos/acme/shop/actions/runs/9/jobs" }),
            "actions/workflows/1" => json!({ "id": 1, "name": "CI" }),
            "actions/runs/9/jobs" => json!({ "total_count": 1, "jobs": [job] }),
            "actions/runs/9/logs" => return logs().into_response(),
            _ => return StatusCode::NOT_FOUND.into_response(),
        };
        axum::Json(answer).into_response()
    }

    /// Answers a GraphQL request.
    fn query(&mut self, request: &Value) -> Value {
        let query = request["query"].as_str().unwrap();
        let input = &request["variables"]["input"];
        let check = json!({ "__typename": "CheckRun", "name": "test", "status": "COMPLETED",
            "conclusion": "FAILURE" });
        let commit = json!({ "statusCheckRollup": { "contexts": { "nodes": [check] } } });
        let checks = json!({ "nodes": [{ "commit": commit }] });
        let pull_request = self.pull_request.as_ref().map(|own| {
            json!({ "id": "PR", "number": 7, "state": "OPEN", "url": PULL_REQUEST,
                "title": own["title"], "body": own["body"], "headRefName": own["headRefName"],
                "baseRefName": own["baseRefName"] })
        });
        if query.contains("createPullRequest") {
            self.pull_request = Some(input.clone());
            json!({ "createPullRequest": { "pullRequest": { "id": "PR", "url": PULL_REQUEST } } })
        } else if query.contains("addComment") {
            self.comments.push(input["body"].as_str().unwrap().into());
            json!({ "addComment": { "commentEdge": { "node": { "url": PULL_REQUEST } } } })
        } else if query.contains("__type(") || query.contains("ProjectItems") {
            json!({})
        } else if query.contains("PullRequestStatusChecks") {
            json!({ "node": { "statusCheckRollup": checks } })
        } else if query.contains("pullRequests(") {
            json!({ "repository": { "pullRequests": { "nodes": Vec::from_iter(pull_request) } } })
        } else if query.contains("pullRequest(") {
            json!({ "repository": { "pullRequest": pull_request } })
        } else if query.contains("IssueByNumber") {
            let issue = json!({ "__typename": "Issue", "number": 3, "title": "It is broken" });
            json!({ "repository": { "hasIssuesEnabled": true, "issue": issue } })
        } else {
            json!({ "repository": { "id": "R", "name": "shop", "owner": { "login": "acme" },
                "defaultBranchRef": { "name": "main" }, "viewerPermission": "WRITE" } })
        }
    }
}

/// Returns the archive of a run's logs.
fn logs() -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    archive
        .start_file("0_test.txt", zip::write::SimpleFileOptions::default())
        .unwrap();
    std::io::Write::write_all(&mut archive, b"assertion failed\n").unwrap();
    archive.finish().unwrap().into_inner()
}
