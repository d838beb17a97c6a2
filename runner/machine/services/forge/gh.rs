//! `gh` in a machine. Its files and filters are read and run there, and the rest on the host.

use std::io;
use std::path::Path;
use std::sync::Arc;

use clap::Parser;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::access::Forge;
use super::jobs::Retry;
use crate::base::failure::{Context, Failure, Result};
use crate::base::task;
use crate::base::text::{self, fenced, quoted};
use crate::forge::Printed;
use crate::forge::gh::{Body, Comment, Create, Project, Request, SUPPORTED};
use crate::link::{Process, Spawn};
use crate::machine::person::Confirmation;
use crate::machine::services::caller::Caller;

/// The most bytes of a body. GitHub takes 65,536 characters, and each may have four bytes.
const MAX_BODY: u64 = 256 << 10;
/// The most bytes that are read of what `jq` prints.
const MAX_FILTERED: u64 = 256 << 20;

/// One command, in the machine's folder `directory`.
struct Call<'a> {
    forge: &'a Arc<Forge>,
    directory: &'a str,
}

/// Runs one `gh` command for the machine, and returns its exit code.
pub async fn gh(
    forge: &Arc<Forge>,
    caller: &mut Caller,
    directory: &str,
    arguments: &[&str],
) -> Result<u8> {
    let printed = match Request::try_parse_from([&["gh"], arguments].concat()) {
        Ok(request) => Call { forge, directory }.serve(request, caller).await?,
        Err(help) if !help.use_stderr() => Printed {
            stdout: help.to_string().into(),
            ..Printed::default()
        },
        Err(error) => {
            let error = error.to_string();
            let cause = error
                .lines()
                .next()
                .and_then(|line| line.strip_prefix("error: "));
            return Err(Failure::new(cause.unwrap_or("a command is missing")).with_hint(format!(
                "`gh` here is signed in as the user, and has only {SUPPORTED}; --help lists each \
                 one's flags"
            )));
        }
    };
    caller.relay(&printed).await.context(|| "cannot print")
}

impl Call<'_> {
    async fn serve(&self, mut request: Request, caller: &mut Caller) -> Result<Printed> {
        let repositories = self.forge.repositories(self.directory).await?;
        let remotes = repositories
            .first()
            .ok_or_else(|| Failure::new("there is no folder"))?;
        let project = Project::find(remotes, &remotes.choose(None)?).await?;
        if let Some(branch) = request.missing_branch() {
            let current = self.git(&["symbolic-ref", "--short", "HEAD"]).await;
            *branch = Some(current.context(|| "no branch is checked out")?);
        }
        let confirmation = if let Some(create) = request.as_create() {
            self.complete(create, caller).await?;
            Some(self.question_to_create(create, &project))
        } else if let Some(comment) = request.as_comment() {
            self.read_body(&mut comment.body, caller).await?;
            Some(self.question_to_comment(comment, &project))
        } else {
            None
        };
        let arguments = request.arguments(&project)?;

        match confirmation {
            Some(confirmation) => {
                self.forge.require_writing()?;
                let key = format!("gh {arguments:?} {}", confirmation.text);
                let work = post(self.forge.clone(), project, request, confirmation);
                self.forge
                    .jobs
                    .join(key, Retry::Collects, caller, work)
                    .await
            }
            None => self.read(&project, request, caller).await,
        }
    }

    /// Carries out a request that only reads, and applies its filter.
    async fn read(&self, project: &Project, request: Request, caller: &Caller) -> Result<Printed> {
        let repository = project.base.to_string();
        self.forge
            .require_reading(&repository, "gh", caller)
            .await?;
        let printed = tokio::select! {
            printed = project.carry_out(&request) => printed?,
            () = caller.ended() => return Err(Failure::new("the command has ended")),
        };
        match request.jq {
            Some(filter) if !printed.stdout.is_empty() => {
                let filtered = self.filter(printed, &filter).await;
                filtered.context(|| "cannot run `jq`")
            }
            _ => Ok(printed),
        }
    }

    fn command(&self, argv: &[&str]) -> Spawn {
        Spawn {
            argv: argv.iter().map(|word| (*word).to_owned()).collect(),
            cwd: self.directory.to_owned(),
            ..self.forge.machine.template.clone()
        }
    }

    async fn git(&self, arguments: &[&str]) -> io::Result<String> {
        let git = self.command(&[&["git"], arguments].concat());
        Ok(self.forge.machine.link.run(&git).await?.trim().to_owned())
    }

    /// Fills in a pull request's title and body, from the last commit or from a file.
    async fn complete(&self, create: &mut Create, caller: &mut Caller) -> Result<()> {
        if create.fill {
            let message = self.git(&["log", "-1", "--format=%s%n%b"]).await;
            let message = message.context(|| "cannot read the last commit")?;
            let (subject, body) = message.split_once('\n').unwrap_or((&message, ""));
            create.title.get_or_insert_with(|| subject.into());
            create.body.text.get_or_insert_with(|| body.into());
        }
        self.read_body(&mut create.body, caller).await
    }

    /// Reads a body's file into its text. Fails if there is no text, or too much.
    async fn read_body(&self, body: &mut Body, caller: &mut Caller) -> Result<()> {
        if let Some(file) = body.file.take() {
            let bytes = self
                .read_file(&file, caller)
                .await
                .context(|| format!("cannot read {file}"))?;
            body.text = Some(String::from_utf8_lossy(&bytes).into_owned());
        }
        match &body.text {
            None => Err(Failure::new("give --body or --body-file")),
            Some(text) if text.len() as u64 > MAX_BODY => Err(Failure::new(format!(
                "a body may have {MAX_BODY} bytes at most"
            ))),
            Some(_) => Ok(()),
        }
    }

    /// Reads a file in the machine, or the caller's standard input.
    async fn read_file(&self, file: &str, caller: &mut Caller) -> io::Result<Vec<u8>> {
        if matches!(file, "-" | "/dev/stdin") {
            let input = caller.take_input().await?;
            let mut bytes = Vec::new();
            input.take(MAX_BODY + 1).read_to_end(&mut bytes).await?;
            return Ok(bytes);
        }
        let path = Path::new(self.directory).join(file);
        let mut files = self.forge.machine.link.files().await?;
        let bytes = files.read(&path, MAX_BODY).await?;
        bytes.ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    fn question_to_create(&self, create: &Create, project: &Project) -> Confirmation {
        let head = quoted(create.head.as_deref().unwrap_or_default());
        let base = create
            .base
            .as_ref()
            .map_or("the default branch".into(), quoted);
        let draft = if create.draft { ", as a draft" } else { "" };
        let mut parts = vec![format!(
            "In {}, from {head} into {base}{draft}.",
            quoted(&project.base)
        )];
        for (role, names) in [
            ("Labels", &create.label),
            ("Reviewers", &create.reviewer),
            ("Assignees", &create.assignee),
        ] {
            if !names.is_empty() {
                parts.push(format!("{role}: {}.", quoted(names.join(", "))));
            }
        }
        let title = text::one_line(create.title.as_deref().unwrap_or_default());
        let body = create.body.text.as_deref().unwrap_or_default();
        parts.push(fenced(format!("{title}\n\n{body}").trim_end()));
        Confirmation {
            about: "pull-request",
            title: format!("open a pull request as you, for {}?", self.forge.agent()),
            text: parts.join("\n\n"),
            yes: "Open it",
            for_good: None,
        }
    }

    fn question_to_comment(&self, comment: &Comment, project: &Project) -> Confirmation {
        Confirmation {
            about: "comment",
            title: format!("post a comment as you, for {}?", self.forge.agent()),
            text: format!(
                "On pull request {} of {}:\n\n{}",
                quoted(comment.selector.given.as_deref().unwrap_or_default()),
                quoted(&project.base),
                fenced(comment.body.text.as_deref().unwrap_or_default())
            ),
            yes: "Post it",
            for_good: None,
        }
    }

    /// Runs the filter in the machine. The one in `gh` could read the person's environment.
    async fn filter(&self, printed: Printed, filter: &str) -> io::Result<Printed> {
        let jq = self.command(&["jq", "--raw-output", "--compact-output", filter]);
        let Process {
            stdio,
            stderr,
            exit,
        } = self.forge.machine.link.spawn(&jq).await?;
        let mut stdin = stdio.clone();
        let feed = async {
            let _ = stdin.write_all(&printed.stdout).await;
            let _ = stdin.shutdown().await;
            Ok(())
        };
        let mut filtered = Printed::default();
        let mut output = stdio.take(MAX_FILTERED);
        let mut complaints = stderr.take(MAX_BODY);
        let (.., status) = tokio::try_join!(
            feed,
            output.read_to_end(&mut filtered.stdout),
            complaints.read_to_string(&mut filtered.stderr),
            exit.wait(),
        )?;
        filtered.code = printed.code.max(status.code());
        Ok(filtered)
    }
}

/// Asks the person, and then carries out a request that posts something in their name.
async fn post(
    forge: Arc<Forge>,
    project: Project,
    request: Request,
    confirmation: Confirmation,
) -> Result<Printed> {
    forge.confirm(confirmation).await?;
    forge.allow_reading(&project.base.to_string());
    let posted = task::spawn_to_finish(async move { project.carry_out(&request).await });
    let printed = posted.await.context(|| "`gh` broke off")??;
    if printed.code == 0 {
        let notice = format!("Posted {}.", quoted(printed.text()));
        forge.machine.person.tell(&notice);
    }
    Ok(printed)
}
