//! The steps of action.yml and the recipes of docs/guides/ci.md, as they are written there.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use axum::http::StatusCode;
use serde_json::{Value, json};

use super::Project;
use super::github::{PULL_REQUEST, TOKEN};
use crate::support::{
    RealAgent, Run, Step, assert_holds, model, read, serve, tool, write, write_script,
};

const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");
const ACTION: &str = include_str!("../../../action.yml");
const PAGE: &str = include_str!("../../../docs/guides/ci.md");
const VENDOR: &str = "generativelanguage.googleapis.com";

/// Returns the page's YAML block at this position.
fn recipe(position: usize) -> &'static str {
    let rest = PAGE.split("```yaml").nth(position + 1).unwrap();
    rest.split("```").next().unwrap()
}

fn use_gemini(project: &mut Project) {
    let record = json!({ "env": { "GEMINI_MODEL": "gemini-2.5-flash" } });
    project.host.record("gemini", &record);
    project
        .host
        .env
        .insert("GEMINI_API_KEY", RealAgent::KEY.into());
}

/// Returns the value of a `${{ … }}` in a step's variables.
fn evaluate<'a>(expression: &Value, inputs: &HashMap<&str, &'a str>) -> &'a str {
    let expression = expression.as_str().unwrap();
    match expression.trim_matches(['$', '{', '}', ' ']) {
        "github.action_repository" => "acme/acp-runner",
        input => inputs[input.strip_prefix("inputs.").unwrap()],
    }
}

/// One run of the Action.
struct Job {
    temp: PathBuf,
    has_succeeded: bool,
    log: String,
}

impl Job {
    /// Runs each step that has a script, as GitHub's runner would, until one fails.
    fn run(project: &Project, name: &str, inputs: &[(&str, &str)]) -> Self {
        let action: Value = yaml_serde::from_str(ACTION).unwrap();
        let temp = project.host.folder(name);
        let (server, checksum) = serve_release(project, &temp);
        let defaults = action["inputs"].as_object().unwrap().iter();
        let mut values: HashMap<_, _> = defaults
            .map(|(name, input)| (&**name, input["default"].as_str().unwrap_or_default()))
            .collect();
        values.extend([("agent", "gemini"), ("sha256", &checksum), ("token", TOKEN)]);
        values.extend(inputs.iter().copied());

        let mut job = Self {
            temp,
            has_succeeded: true,
            log: String::new(),
        };
        for step in action["runs"]["steps"].as_array().unwrap() {
            let Some(script) = step["run"].as_str() else {
                continue;
            };
            if step["if"].is_string() {
                assert_eq!(step["if"], "inputs.outcome == 'pull-request'");
                if values["outcome"] != "pull-request" {
                    continue;
                }
            }
            let mut bash = job.shell(project, &server);
            let variables = step["env"].as_object().unwrap().iter();
            bash.envs(variables.map(|(name, expression)| (name, evaluate(expression, &values))));
            let ran = bash.args(["-eo", "pipefail", "-c", script]).run();
            job.log += &(ran.stdout + &ran.stderr);
            job.has_succeeded = ran.code == Some(0);
            if !job.has_succeeded {
                break;
            }
        }
        job
    }

    /// Returns a bash with the variables that GitHub's runner sets for a step.
    fn shell(&self, project: &Project, server: &str) -> std::process::Command {
        let added =
            std::fs::read_to_string(self.temp.join("path")).unwrap_or("/nonexistent".into());
        let mut bash = project.host.program("bash");
        bash.current_dir(&project.folder)
            .env_remove("GH_TOKEN")
            .envs([
                (
                    "PATH",
                    &*format!("{}:{}", added.trim(), project.host.env["PATH"]),
                ),
                ("no_proxy", "127.0.0.1"),
                ("GITHUB_ACTION_PATH", CHECKOUT),
                ("GITHUB_ACTOR", "actor"),
                ("GITHUB_ACTOR_ID", "1"),
                ("GITHUB_REPOSITORY", "acme/shop"),
                ("GITHUB_RUN_ID", "42"),
                ("GITHUB_SERVER_URL", server),
                ("RUNNER_ARCH", "X64"),
                ("RUNNER_OS", "Linux"),
            ]);
        bash.envs([
            ("RUNNER_TEMP", self.temp.clone()),
            ("GITHUB_OUTPUT", self.temp.join("output")),
            ("GITHUB_PATH", self.temp.join("path")),
            ("GITHUB_STEP_SUMMARY", self.temp.join("summary")),
        ]);
        bash
    }

    fn read(&self, file: &str) -> String {
        read(self.temp.join(file))
    }
}

/// Serves a release whose program starts the runner under test. Returns its address and checksum.
fn serve_release(project: &Project, folder: &Path) -> (String, String) {
    let runner = format!("exec '{}' \"$@\"", project.host.binary.display());
    write_script(&folder.join("release/acp-runner"), &runner);
    let pack = "tar -czf archive -C release acp-runner; sha256sum <archive | cut -c -64";
    let checksum = project.shell(&format!("cd {}; {pack}", folder.display()));
    let archive = std::fs::read(folder.join("archive")).unwrap();
    let path = format!(
        "/acme/acp-runner/releases/download/v{}/acp-runner-linux-x64.tar.gz",
        env!("CARGO_PKG_VERSION")
    );
    let port = serve(axum::Router::new().route(&path, axum::routing::get(async || archive)));
    (format!("http://127.0.0.1:{port}"), checksum.trim().into())
}

/// Asserts that the word `forged` is only in parts of the log in which GitHub obeys no command.
fn assert_forgeries_are_inert(log: &str) {
    let mut resume = None;
    for line in log.lines() {
        if let Some(word) = line.strip_prefix("::stop-commands::") {
            resume = Some(format!("::{word}::"));
        } else if resume.as_deref() == Some(line) {
            resume = None;
        }
        assert!(resume.is_some() || !line.contains("forged"), "{line}");
    }
}

#[test]
#[ignore = "heavy: needs gh, and writes a bundle of parts"]
fn the_action_makes_a_pull_request_of_an_issue_and_the_agents_text_stays_text() {
    let mut project = Project::new();
    let model = model();
    use_gemini(&mut project);
    let github = project.add_github("gemini", &[(VENDOR, model.port)]);
    let answer = "```\n::error::forged\n@all";
    let work = RealAgent::GEMINI.shell("echo two >a #\n#::warning::forged");
    model.script("--mend $(it)", vec![work, Step::Say(answer.into())]);
    project.shell("git fetch -q --depth=1; git config --global --remove-section user");

    let job = Job::run(
        &project,
        "job",
        &[("issue", "3"), ("outcome", "pull-request")],
    );
    assert!(job.has_succeeded, "{}", job.log);
    let fenced = format!("````text\n{answer}\n````");
    assert_holds(job.read("summary"), &[&fenced, "modified a", PULL_REQUEST]);
    assert_holds(
        job.read("output"),
        &[&format!("pull-request={PULL_REQUEST}"), "cache-key="],
    );
    assert_forgeries_are_inert(&job.log);
    let opened = github.lock().unwrap().pull_request.clone().unwrap();
    assert_eq!(opened["title"], "--mend $(it)");
    assert_holds(opened["body"].as_str().unwrap(), &[&fenced]);
    let branch = opened["headRefName"].as_str().unwrap();
    assert_eq!(
        project.in_remote(&["log", "-1", "--format=%an", branch]),
        "actor\n"
    );
    assert_eq!(project.shell("git status --short"), "");
    project.shell("git apply ../job/acp-runner/results/agent.patch");
    assert_eq!(read(project.folder.join("a")), "two\n");
    project
        .run(&["parts", "import", "../job/acp-runner/parts.tar"])
        .ok();
}

#[test]
#[ignore = "heavy: needs gh, and writes a bundle of parts"]
fn the_cause_of_a_failure_is_in_the_summary_and_in_the_log() {
    let mut project = Project::new();
    let error = json!({ "error": { "code": 401, "message": "The key has expired." } });
    let vendor = serve(axum::Router::new().fallback((StatusCode::UNAUTHORIZED, error.to_string())));
    use_gemini(&mut project);
    project.add_github("gemini", &[(VENDOR, vendor)]);

    let forged = Job::run(&project, "forged", &[("prompt", "Go"), ("sha256", "00")]);
    assert!(!forged.has_succeeded);
    assert!(!forged.temp.join("path").exists());
    assert_holds(forged.read("summary"), &["does not have the checksum"]);

    let job = Job::run(&project, "job", &[("prompt", "Go")]);
    assert!(!job.has_succeeded);
    assert_holds(
        job.read("summary"),
        &["The run failed", "The key has expired."],
    );
    let log: Value = job.read("acp-runner/results/log.json").parse().unwrap();
    assert_holds(&log[0]["error"], &["The key has expired."]);
}

#[test]
#[ignore = "heavy: needs actionlint"]
fn the_workflow_and_the_action_pass_actionlint_and_shellcheck() {
    let project = Project::new();
    write(project.folder.join("runner/action.yml"), ACTION);
    let workflow = recipe(0).replace(
        concat!("OWNER/acp-runner@v", env!("CARGO_PKG_VERSION")),
        "./runner",
    );
    assert_holds(&workflow, &["./runner"]);
    write(project.folder.join(".github/workflows/agent.yml"), workflow);
    let tools = tool("forge/bin");
    project.shell(&format!(
        "PATH={}:$PATH; actionlint; shellcheck {CHECKOUT}/action/steps.sh",
        tools.display()
    ));
}

#[test]
#[ignore = "heavy: runs Gemini"]
fn gitlabs_recipe_leaves_a_patch_and_a_summary_and_the_checkout_as_it_was() {
    let mut project = Project::new();
    let model = model();
    use_gemini(&mut project);
    project.host.behind_proxy("gemini", &[(VENDOR, model.port)]);
    let prompt = "--mend $(it)";
    model.script(
        prompt,
        vec![
            RealAgent::GEMINI.shell("echo two >a"),
            Step::Say("Mended.".into()),
        ],
    );
    let programs = project.host.binary.parent().unwrap().display();
    let path = format!("{programs}:{}", std::env::var("PATH").unwrap());
    let variables = [
        ("PATH", path),
        ("PROMPT", prompt.into()),
        ("CI_JOB_ID", "1".into()),
    ];
    project.host.env.extend(variables);
    let job = &yaml_serde::from_str::<Value>(recipe(1)).unwrap()["agent"];
    for section in ["script", "after_script"] {
        project.shell(job[section][0].as_str().unwrap());
    }
    assert_holds(
        read(project.folder.join("summary.md")),
        &["```text\nMended.\n```", "modified a"],
    );
    let log = project.run(&["log", "gemini", "--json"]).json();
    assert_eq!(log[0]["answer"], "Mended.");
    assert_eq!(
        log[0]["files"],
        json!([{ "path": "a", "status": "modified" }])
    );
    assert_eq!(
        project.shell("git diff; git apply agent.patch; cat a"),
        "two\n"
    );
}
