//! `completions SHELL`

use clap::CommandFactory;

use super::{Cli, output};

#[derive(clap::Args)]
pub struct Args {
    /// The shell to print it for
    shell: clap_complete::Shell,
}

impl Args {
    pub fn run(self) {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "acp-runner", &mut script);
        // clap_complete spells the hyphen of our name in two ways for bash, and then completes
        // nothing after the first word.
        let script = String::from_utf8_lossy(&script).replace("acp__subcmd__runner", "acp__runner");
        output::print(script.trim_end());
    }
}
