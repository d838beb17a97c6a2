//! From a task to a pull request: pushes, `gh`, `pr` and the Action.

mod action;
mod gh;
mod github;
mod pr;
mod push;
mod servers;

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::support::{Editor, Host, Ran, Run, assert_holds, write, write_script};

/// The address of a remote that [`Project::new`] serves with no network.
const ADDRESS: &str = "git@github.com:acme/shop.git";

/// A person's clone, which is not trusted, and its remote.
struct Project {
    host: Host,
    folder: PathBuf,
    /// The remote's git directory.
    remote: PathBuf,
}

impl Project {
    /// Makes the clone and its remote. The person's `ssh` is a script that notes each call, and
    /// runs the command on this computer.
    fn new() -> Self {
        let host = Host::with_agent(&json!({}));
        let folder = host.folder("shop");
        let remote = host.folder("forge/acme/shop.git");
        let ssh = host.root.join("ssh");
        let root = host.root.display();
        write_script(
            &ssh,
            &format!(
                "for last; do :; done; echo $last >>{root}/calls; cd {root}/forge; eval $last"
            ),
        );
        write(
            host.user.join(".gitconfig"),
            format!(
                "[user]\nname = Host User\nemail = user@example.test\n\
                 [core]\nsshCommand = {}\n[init]\ndefaultBranch = main\n",
                ssh.display()
            ),
        );
        host.git(&remote, &["init", "--quiet", "--bare"]);
        write(folder.join("a"), "one\n");
        let project = Self {
            host,
            folder,
            remote,
        };
        project.shell(&format!(
            "git init -q; git add .; git commit -qm first; git remote add origin {ADDRESS}
             git push -qu origin main; git remote set-head origin main; rm ../calls"
        ));
        project
    }

    fn trusted() -> Self {
        let project = Self::new();
        project.run(&["trust", "."]).ok();
        project
    }

    /// Runs a script as the person, in their folder.
    #[track_caller]
    fn shell(&self, script: &str) -> String {
        let mut shell = self.host.program("sh");
        shell
            .args(["-ec", script])
            .current_dir(&self.folder)
            .run()
            .ok()
    }

    fn run(&self, args: &[&str]) -> Ran {
        self.host.run_in(&self.folder, args)
    }

    fn session(&self, flags: &[&str]) -> Session {
        let (editor, id) = self.host.session_in(&self.folder, flags);
        Session { editor, id }
    }

    /// Runs git in the remote, and returns what it printed.
    fn in_remote(&self, args: &[&str]) -> String {
        self.host
            .git(&self.remote, &[&["-c", "safe.directory=*"], args].concat())
    }

    /// Lists the subjects on a branch of the remote, the newest first.
    fn subjects(&self, branch: &str) -> Vec<String> {
        let log = self.in_remote(&["log", "--first-parent", "--format=%s", branch, "--"]);
        log.lines().map(str::to_owned).collect()
    }

    /// Returns the names of the remote's refs, joined by spaces.
    fn branches(&self) -> String {
        self.in_remote(&["for-each-ref", "--format=%(refname:short)"])
            .trim()
            .replace('\n', " ")
    }

    fn has_called_ssh(&self) -> bool {
        self.host.root.join("calls").exists()
    }
}

/// A session of the scripted agent in the clone.
struct Session {
    editor: Editor,
    id: String,
}

/// What a command printed, and the text of each question that it caused.
struct Outcome {
    printed: String,
    questions: Vec<String>,
}

/// Returns the title, text and options of a question about a forge.
fn forge_question(params: &Value) -> Option<String> {
    let about = params["_meta"]["acp-runner"]["question"].as_str()?;
    let call = &params["toolCall"];
    let text = call["content"][0]["content"]["text"].as_str()?;
    if !["push", "pull-request", "comment", "forge-read"].contains(&about) {
        return None;
    }
    Some(format!("{}\n{text}\n{}", call["title"], params["options"]))
}

/// Has the editor answer the questions about a forge with this option. It lets the agent's own
/// tools run, and says no to all else.
fn answer_forge_with(editor: &mut Editor, option: &'static str) {
    editor.respond = Box::new(move |request| {
        let params = &request["params"];
        Some(if forge_question(params).is_some() {
            Editor::selected(option)
        } else if params["_meta"]["acp-runner"].is_null() {
            Editor::choose(request, "allow_once")
        } else {
            Editor::choose(request, "reject_once")
        })
    });
}

fn forge_questions(editor: &Editor) -> Vec<String> {
    let all = editor.questions().into_iter();
    all.filter_map(forge_question).collect()
}

impl Session {
    /// Has the agent run a command, and answers each question about a forge with the option
    /// `answer`.
    fn sh(&mut self, answer: &'static str, command: &str) -> Outcome {
        answer_forge_with(&mut self.editor, answer);
        self.editor.heard.clear();
        let printed = self.editor.sh(&self.id, &format!("{{ {command}\n}} 2>&1"));
        Outcome {
            printed,
            questions: forge_questions(&self.editor),
        }
    }
}

impl Outcome {
    /// Asserts that there was one question, with these pieces, and that the command printed those.
    /// Returns the question.
    #[track_caller]
    fn asked(&self, question: &[&str], printed: &[&str]) -> &str {
        assert_eq!(
            self.questions.len(),
            1,
            "{:?}\n{}",
            self.questions,
            self.printed
        );
        assert_holds(&self.questions[0], question);
        assert_holds(&self.printed, printed);
        &self.questions[0]
    }

    /// Asserts that there was no question, and that the command printed these pieces.
    #[track_caller]
    fn unasked(&self, printed: &[&str]) {
        assert!(self.questions.is_empty(), "{:?}", self.questions);
        assert_holds(&self.printed, printed);
    }
}

/// Returns a command that changes a file and commits it.
fn commit(file: &str, subject: &str) -> String {
    format!(
        "mkdir -p $(dirname {file}); echo {subject} >>{file}
         git add {file}; git commit -qm {subject}"
    )
}
