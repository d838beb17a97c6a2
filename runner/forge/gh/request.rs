//! The commands of `gh` that a machine has.

use clap::{Args, Parser, Subcommand};

use super::{Project, Repository};
use crate::base::failure::{Failure, Result};
use crate::base::text::quoted;

pub const SUPPORTED: &str = "gh pr create, gh pr view, gh pr diff, gh pr checks, gh pr comment, \
    gh issue view and gh run view";

/// The few commands of `gh` that the user's own `gh` carries out, for this folder's repository.
#[derive(Debug, Clone, Parser)]
#[command(name = "gh", disable_help_subcommand = true)]
pub struct Request {
    /// Only this folder's own can be named
    #[arg(short = 'R', long, global = true, value_name = "OWNER/NAME")]
    repo: Option<String>,
    /// Filter the JSON with this expression
    #[arg(short = 'q', long, global = true, value_name = "EXPRESSION")]
    pub jq: Option<String>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Clone, Subcommand)]
enum Command {
    /// Create, view, diff, checks, comment
    #[command(subcommand)]
    Pr(Pr),
    /// View
    #[command(subcommand)]
    Issue(Issue),
    /// View
    #[command(subcommand)]
    Run(Run),
}

#[derive(Debug, Clone, Subcommand)]
enum Pr {
    /// Open a pull request for a branch that has been pushed. The user is asked
    Create(Create),
    /// Add a comment. The user is asked
    Comment(Comment),
    View(View),
    Diff {
        #[command(flatten)]
        selector: Selector,
        #[arg(long)]
        name_only: bool,
        #[arg(long)]
        patch: bool,
        #[arg(long, hide = true)]
        color: Option<String>,
    },
    Checks {
        #[command(flatten)]
        selector: Selector,
        #[command(flatten)]
        json: Json,
        #[arg(long)]
        required: bool,
        #[arg(long)]
        watch: bool,
        #[arg(long)]
        fail_fast: bool,
    },
}

#[derive(Debug, Clone, Subcommand)]
enum Issue {
    View(View),
}

#[derive(Debug, Clone, Subcommand)]
enum Run {
    View {
        id: Option<u64>,
        #[arg(short, long)]
        job: Option<u64>,
        #[arg(long)]
        log: bool,
        #[arg(long)]
        log_failed: bool,
        #[command(flatten)]
        json: Json,
    },
}

#[derive(Debug, Clone, Args)]
struct View {
    #[command(flatten)]
    selector: Selector,
    #[arg(short, long)]
    comments: bool,
    #[command(flatten)]
    json: Json,
}

#[derive(Debug, Clone, Args)]
struct Json {
    /// Print these fields as JSON
    #[arg(long = "json", value_name = "FIELDS")]
    fields: Option<String>,
}

#[derive(Debug, Clone, Args)]
pub struct Selector {
    /// A number, an address in this repository, or a branch [default: the current branch]
    #[arg(value_name = "WHICH")]
    pub given: Option<String>,
}

#[derive(Debug, Clone, Default, Args)]
pub struct Body {
    #[arg(short = 'b', long = "body", allow_hyphen_values = true)]
    pub text: Option<String>,
    /// A file in the machine, or - for standard input
    #[arg(short = 'F', long = "body-file", conflicts_with = "text")]
    pub file: Option<String>,
}

#[derive(Debug, Clone, Default, Args)]
pub struct Create {
    #[arg(short, long, allow_hyphen_values = true)]
    pub title: Option<String>,
    #[command(flatten)]
    pub body: Body,
    /// Take the title and the body from the last commit
    #[arg(short, long, aliases = ["fill-first", "fill-verbose"])]
    pub fill: bool,
    #[arg(short = 'B', long)]
    pub base: Option<String>,
    #[arg(short = 'H', long)]
    pub head: Option<String>,
    #[arg(short, long)]
    pub draft: bool,
    #[arg(short, long)]
    pub label: Vec<String>,
    #[arg(short, long)]
    pub reviewer: Vec<String>,
    #[arg(short, long)]
    pub assignee: Vec<String>,
}

#[derive(Debug, Clone, Args)]
pub struct Comment {
    #[command(flatten)]
    pub selector: Selector,
    #[command(flatten)]
    pub body: Body,
}

/// A command line that is being written. Each value is joined to its flag, and so is no flag.
struct Line(Vec<String>);

impl Line {
    fn new(command: &str) -> Self {
        Self(command.split(' ').map(str::to_owned).collect())
    }

    fn switch(mut self, name: &str, is_on: bool) -> Self {
        self.0.extend(is_on.then(|| format!("--{name}")));
        self
    }

    fn values(
        mut self,
        name: &str,
        values: impl IntoIterator<Item = impl std::fmt::Display>,
    ) -> Self {
        self.0
            .extend(values.into_iter().map(|value| format!("--{name}={value}")));
        self
    }
}

impl From<Create> for Request {
    fn from(create: Create) -> Self {
        Self {
            repo: None,
            jq: None,
            command: Command::Pr(Pr::Create(create)),
        }
    }
}

impl Request {
    pub fn as_create(&mut self) -> Option<&mut Create> {
        match &mut self.command {
            Command::Pr(Pr::Create(create)) => Some(create),
            _ => None,
        }
    }

    pub fn as_comment(&mut self) -> Option<&mut Comment> {
        match &mut self.command {
            Command::Pr(Pr::Comment(comment)) => Some(comment),
            _ => None,
        }
    }

    /// Returns the place in which the current branch belongs, if the command names nothing else.
    pub fn missing_branch(&mut self) -> Option<&mut Option<String>> {
        let Command::Pr(command) = &mut self.command else {
            return None;
        };
        let place = match command {
            Pr::Create(create) => &mut create.head,
            Pr::Comment(Comment { selector, .. })
            | Pr::View(View { selector, .. })
            | Pr::Diff { selector, .. }
            | Pr::Checks { selector, .. } => &mut selector.given,
        };
        place.is_none().then_some(place)
    }

    pub(super) fn body(&self) -> Option<&str> {
        match &self.command {
            Command::Pr(Pr::Create(Create { body, .. }) | Pr::Comment(Comment { body, .. })) => {
                body.text.as_deref()
            }
            _ => None,
        }
    }

    /// Writes the command line for the person's `gh`, which is to read the body from its input.
    pub fn arguments(&self, project: &Project) -> Result<Vec<String>> {
        let own = &project.base;
        if let Some(other) = self.repo.as_ref().filter(|given| !own.is_named(given)) {
            return Err(elsewhere(other, own));
        }
        let (line, subject) = match &self.command {
            Command::Pr(command) => command.line(project)?,
            Command::Issue(Issue::View(view)) => {
                let given = view.selector.given.as_deref().unwrap_or_default();
                let number =
                    number_in(given, "issues", own).ok_or_else(|| elsewhere(given, own))?;
                (view.line("issue view"), Some(number.to_string()))
            }
            Command::Run(Run::View {
                id,
                job,
                log,
                log_failed,
                json,
            }) => {
                let line = Line::new("run view")
                    .values("job", job)
                    .switch("log", *log)
                    .switch("log-failed", *log_failed)
                    .values("json", &json.fields);
                (line, id.map(|id| id.to_string()))
            }
        };
        let mut words = line.values("repo", [own]).0;
        words.extend(
            subject
                .into_iter()
                .flat_map(|subject| ["--".to_owned(), subject]),
        );
        Ok(words)
    }
}

impl Pr {
    /// Returns the command with its flags, and what it is about.
    fn line(&self, project: &Project) -> Result<(Line, Option<String>)> {
        let (line, selector) = match self {
            Self::Create(create) => return Ok((create.line(project)?, None)),
            Self::Comment(comment) => (Line::new("pr comment --body-file=-"), &comment.selector),
            Self::View(view) => (view.line("pr view"), &view.selector),
            Self::Diff {
                selector,
                name_only,
                patch,
                ..
            } => {
                let line = Line::new("pr diff").switch("name-only", *name_only);
                (line.switch("patch", *patch), selector)
            }
            Self::Checks {
                selector,
                json,
                required,
                watch,
                fail_fast,
            } => {
                let line = Line::new("pr checks")
                    .values("json", &json.fields)
                    .switch("required", *required)
                    .switch("watch", *watch)
                    .switch("fail-fast", *fail_fast);
                (line, selector)
            }
        };
        let given = selector.given.as_deref().unwrap_or_default();
        let subject = match number_in(given, "pull", &project.base) {
            Some(number) => number.to_string(),
            None => project.head(branch(given, &project.base)?),
        };
        Ok((line, Some(subject)))
    }
}

impl View {
    fn line(&self, command: &str) -> Line {
        Line::new(command)
            .switch("comments", self.comments)
            .values("json", &self.json.fields)
    }
}

impl Create {
    fn line(&self, project: &Project) -> Result<Line> {
        let own = &project.base;
        let head = self.head.as_deref().unwrap_or_default();
        let head = head
            .strip_prefix(&format!("{}:", project.head_owner))
            .unwrap_or(head);
        let base = self
            .base
            .as_deref()
            .map(|base| branch(base, own))
            .transpose()?;
        let title = self
            .title
            .as_ref()
            .ok_or_else(|| Failure::new("give --title or --fill"))?;
        Ok(Line::new("pr create --body-file=-")
            .values("title", [title])
            .values("head", [project.head(branch(head, own)?)])
            .values("base", base)
            .switch("draft", self.draft)
            .values("label", &self.label)
            .values("reviewer", &self.reviewer)
            .values("assignee", &self.assignee))
    }
}

/// Reads `12`, `#12` or the address of that pull request or issue in the repository `own`.
fn number_in(given: &str, kind: &str, own: &Repository) -> Option<u64> {
    let number = match given.split_once(&format!("/{kind}/")) {
        Some((repository, rest)) if own.is_named(repository) => rest.split(['/', '#']).next()?,
        _ => given.trim_start_matches('#'),
    };
    number.parse().ok()
}

/// Checks a branch's name. With no colon, it is neither an address nor another owner's.
fn branch<'a>(name: &'a str, own: &Repository) -> Result<&'a str> {
    let full = format!("refs/heads/{name}");
    let is_valid = gix_validate::reference::name(full.as_str().into()).is_ok();
    if is_valid {
        Ok(name)
    } else {
        Err(elsewhere(name, own))
    }
}

fn elsewhere(given: &str, own: &Repository) -> Failure {
    Failure::new(format!(
        "{} is nothing in {own}, which is all that `gh` reaches here",
        quoted(given)
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rewritten(line: &str, head_owner: &str) -> Option<String> {
        let project = Project {
            base: Repository::at("github.com", "/acme/shop.git").unwrap(),
            head_owner: head_owner.into(),
        };
        let request = Request::try_parse_from(line.split(' ')).ok()?;
        let words = request.arguments(&project).ok()?.join(" ");
        Some(words.replace("--repo=github.com/acme/shop", "OWN"))
    }

    #[test]
    fn a_command_is_written_afresh_for_the_folders_repository() {
        for (given, written) in [
            (
                "gh pr view #7 -c --json title -q env",
                "pr view --comments --json=title OWN -- 7",
            ),
            (
                "gh pr diff https://github.com/Acme/shop/pull/7/files",
                "pr diff OWN -- 7",
            ),
            (
                "gh pr checks fix/login -R acme/shop",
                "pr checks OWN -- fix/login",
            ),
            (
                "gh pr comment 7 -F /etc/passwd",
                "pr comment --body-file=- OWN -- 7",
            ),
            (
                "gh issue view https://github.com/acme/shop/issues/3",
                "issue view OWN -- 3",
            ),
            (
                "gh run view 9 --log-failed",
                "run view --log-failed OWN -- 9",
            ),
            (
                "gh pr create -t --web -b -F -H a -l bug",
                "pr create --body-file=- --title=--web --head=a --label=bug OWN",
            ),
        ] {
            assert_eq!(rewritten(given, "acme").as_deref(), Some(written));
        }
        assert_eq!(
            rewritten("gh pr view a", "me").unwrap(),
            "pr view OWN -- me:a"
        );
    }

    #[test]
    fn nothing_names_another_repository_or_a_file_of_the_hosts() {
        for given in [
            "gh pr view 7 --repo acme/vault",
            "gh pr view 7 -R evil.test/acme/shop",
            "gh pr view https://github.com/acme/vault/pull/7",
            "gh pr view https://github.com/acme/shop/../vault/pull/7",
            "gh issue view https://github.com/acme/vault/issues/7",
            "gh issue view acme/vault#7",
            "gh pr create -t a -H other:main",
            "gh pr create -t a -H a --template /etc/passwd",
            "gh pr create -t a -H a --recover /etc/passwd",
            "gh pr view 7 --template {{.}}",
            "gh pr view 7 --web",
            "gh pr merge 7",
            "gh api user",
            "gh auth token",
        ] {
            assert_eq!(rewritten(given, "acme"), None, "{given}");
        }
    }
}
