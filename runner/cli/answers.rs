//! `answers [DIR]`

use std::path::{Path, PathBuf};

use serde_json::json;

use super::{output, place};
use crate::base::data_file::DataFile;
use crate::base::failure::{Failure, Result};
use crate::base::home::Home;
use crate::base::text;
use crate::config::answers::{Answers, Permit};

#[derive(clap::Args)]
pub struct Args {
    /// The project's folder
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// List the answers of every folder
    #[arg(long, conflicts_with_all = ["dir", "forget", "forget_all"])]
    all: bool,
    /// Forget this one, named as in the first column
    #[arg(long, value_name = "ANSWER")]
    forget: Vec<String>,
    /// Forget all of the folder's answers
    #[arg(long, conflicts_with = "forget")]
    forget_all: bool,
    /// Print JSON
    #[arg(long, conflicts_with_all = ["forget", "forget_all"])]
    json: bool,
}

impl Args {
    pub fn run(self, home: &Home) -> Result<()> {
        let folder = place::resolve(&self.dir)?;
        if self.forget_all || !self.forget.is_empty() {
            return Answers::change(home, &folder, |permits| self.forget(permits));
        }

        let answers = Answers::read(home)?;
        let mut listed: Vec<(&Permit, &Path)> = Vec::new();
        for other in answers.folders() {
            if self.all || other == folder {
                listed.extend(
                    answers
                        .in_folder(other)
                        .iter()
                        .map(|permit| (permit, other)),
                );
            }
        }
        if self.json {
            let described = listed.iter().map(|(permit, folder)| {
                json!({ "answer": permit.to_string(), "flag": permit.flag(), "folder": folder })
            });
            output::print_json(&described.collect::<Vec<_>>());
        } else if listed.is_empty() {
            output::note("no question has been answered with \"always in this folder\"");
        } else {
            let rows = listed.iter().map(|(permit, folder)| {
                [
                    permit.to_string(),
                    permit.flag(),
                    folder.display().to_string(),
                ]
            });
            output::print_table(["ANSWER", "SAME AS", "FOLDER"], rows);
        }
        Ok(())
    }

    /// Removes the answers that the flags name, and fails if one of those is not there.
    fn forget(&self, permits: &mut Vec<Permit>) -> Result<()> {
        let is_known = |name: &&String| permits.iter().any(|permit| permit.to_string() == **name);
        if let Some(unknown) = self.forget.iter().find(|name| !is_known(name)) {
            let failure = Failure::new(format!(
                "this folder has no answer {}",
                text::quoted(unknown)
            ));
            return Err(failure.with_hint("`acp-runner answers` lists them"));
        }
        permits.retain(|permit| !self.forget_all && !self.forget.contains(&permit.to_string()));
        Ok(())
    }
}
