//! `ps`

use serde_json::json;

use super::output;
use crate::base::failure::Result;
use crate::base::home::Home;
use crate::engine::plan::label;
use crate::engine::{Container, Engine};

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// Lists the running machines of this runner home.
pub async fn machines(engine: &Engine) -> Result<Vec<Container>> {
    let filter = format!("{}={}", label::HOME, engine.owner().id);
    Ok(engine.containers(&filter).await?)
}

impl Args {
    pub async fn run(self, home: &Home) -> Result<()> {
        let machines = machines(&Engine::connect(home).await?).await?;
        let spares = crate::machine::spares(home);
        if self.json {
            let described = machines.iter().map(|machine| {
                let folder = Some(machine.label(label::FOLDER)).filter(|folder| !folder.is_empty());
                json!({
                    "id": machine.id,
                    "name": machine.name,
                    "agent": machine.label(label::RECORD),
                    "folder": folder,
                    "task": machine.task(),
                    "spare": spares.contains(&machine.id),
                    "ageSeconds": machine.age.as_secs(),
                })
            });
            output::print_json(&described.collect::<Vec<_>>());
            return Ok(());
        }

        let rows = machines.iter().map(|machine| {
            let record = machine.label(label::RECORD);
            let agent = match machine.task() {
                Some(task) => format!("{record}:{task}"),
                None => record.to_owned(),
            };
            let is_spare = spares.contains(&machine.id);
            let state = if is_spare { "spare" } else { "in use" };
            let age = format!("{:#}", indicatif::HumanDuration(machine.age));
            let folder = machine.label(label::FOLDER);
            [
                machine.name.clone(),
                agent,
                state.into(),
                age,
                folder.into(),
            ]
        });
        output::print_table(["MACHINE", "AGENT", "STATE", "AGE", "FOLDER"], rows);
        Ok(())
    }
}
