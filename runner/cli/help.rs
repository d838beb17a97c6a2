//! The first page of `--help`, which has the commands by the job that they do.

use std::fmt::Write;

use clap::Command;
use clap::builder::styling::Style;

const GROUPS: [(&str, &[&str]); 6] = [
    (
        "Work with an agent",
        &["run", "up", "tui", "tasks", "attach", "log"],
    ),
    (
        "Take its work",
        &["review", "diff", "apply", "pr", "update", "discard", "undo"],
    ),
    (
        "Set up",
        &["setup", "login", "vault", "agents", "serve", "completions"],
    ),
    (
        "Say what agents may have",
        &["trust", "allow", "answers", "include", "tools"],
    ),
    (
        "Look inside and tidy up",
        &["doctor", "shell", "ps", "down", "prune"],
    ),
    ("For CI and clusters", &["check", "parts", "image"]),
];

const EXAMPLES: &str = r#"  acp-runner claude                         Start Claude in this folder
  acp-runner run gemini "fix the tests" --task fix --detach
                                            Let Gemini work on a copy, in the background
  acp-runner review                         Read that work, and take what is good
  acp-runner setup zed claude --write       Put Claude into your editor
  acp-runner goose --local-model 11434 --model qwen3-coder
                                            Use a model on this computer"#;

/// Gives the command a help page that lists its subcommands in [`GROUPS`].
pub fn grouped(command: Command) -> Command {
    let heading = Style::new().bold().underline();
    let bold = Style::new().bold();
    let mut page = format!(
        "{{about}}\n\n{heading}Usage:{heading:#} acp-runner AGENT [FLAGS]\n       \
         acp-runner COMMAND [ARGUMENTS]\n\n{heading}Examples:{heading:#}\n{EXAMPLES}\n"
    );
    for (job, names) in GROUPS {
        let _ = writeln!(page, "\n{heading}{job}:{heading:#}");
        for name in names {
            let about = command.find_subcommand(name).and_then(Command::get_about);
            let about = about.map(ToString::to_string).unwrap_or_default();
            let _ = writeln!(page, "  {bold}{name:13}{bold:#}{about}");
        }
    }
    let _ = write!(page, "\n{heading}Options:{heading:#}\n{{options}}");
    command.help_template(page)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn every_command_is_in_one_group() {
        let command = crate::cli::Cli::command();
        let shown = command
            .get_subcommands()
            .filter(|command| !command.is_hide_set());
        let mut all: Vec<_> = shown.map(clap::Command::get_name).collect();
        let mut grouped = super::GROUPS.map(|(_, names)| names).concat();
        all.sort_unstable();
        grouped.sort_unstable();
        assert_eq!(all, grouped);
    }

    #[test]
    fn every_argument_is_explained() {
        let mut commands = vec![crate::cli::Cli::command()];
        while let Some(command) = commands.pop() {
            for argument in command
                .get_arguments()
                .filter(|argument| !argument.is_hide_set())
            {
                let name = argument.get_id();
                assert!(argument.get_help().is_some(), "{name} of {command}");
            }
            let shown = command
                .get_subcommands()
                .filter(|inner| !inner.is_hide_set());
            commands.extend(shown.cloned());
        }
    }
}
