//! `agents search | add`

use serde_json::{Value, json};

use super::output;
use crate::base::failure::{Failure, Result};
use crate::base::text;
use crate::config::acp_registry::{self, Index, Key, ListedAgent, Offer};
use crate::config::part::Part;
use crate::config::record::{Catalog, Row};
use crate::part::{self, Store};

/// The table cuts a description to this many columns.
const MAX_DESCRIPTION_WIDTH: usize = 80;

#[derive(clap::Args)]
pub struct Search {
    /// List only those with this in their id, name or description
    word: Option<String>,
    /// An index, or one entry, instead of the public registry
    #[arg(long, value_name = "FILE|URL")]
    from: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct Add {
    /// An agent's id, as `agents search` lists it
    pub id: String,
    /// An index, or one entry, instead of the public registry
    #[arg(long, value_name = "FILE|URL")]
    from: Option<String>,
    /// Keep the key in this variable on the host, and send it to this host alone
    #[arg(long, value_name = "VARIABLE=HOST")]
    key: Vec<String>,
    /// Leave the download to its first start
    #[arg(long)]
    no_build: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

impl Search {
    pub async fn run(self, catalog: &Catalog) -> Result<()> {
        let index = Index::read(self.from.as_deref()).await?;
        let word = self.word.unwrap_or_default().to_lowercase();
        let known = catalog.ids()?;
        let mut found = Vec::new();
        for written in &index.entries {
            let field = |name: &str| written[name].as_str().unwrap_or_default();
            let id = field("id");
            let name = field("name");
            let description = field("description");
            if ![id, name, description]
                .iter()
                .any(|text| text.to_lowercase().contains(&word))
            {
                continue;
            }

            let entry = index.entry(id);
            let row = Row::named(id)
                .map(|_| id)
                .or_else(|| row_for(catalog, entry.as_ref().ok()?));
            let state = match (row, &entry) {
                (Some(_), _) => "shipped",
                _ if known.contains(id) => "added",
                (_, Ok(_)) => "available",
                (_, Err(_)) => "unusable",
            };
            let reason = entry.err().map(|failure| failure.to_string());
            found.push(json!({
                "id": id,
                "name": name,
                "version": field("version"),
                "description": description,
                "state": state,
                "row": row,
                "reason": reason,
            }));
        }

        if self.json {
            output::print_json(&found);
            return Ok(());
        }
        let header = ["ID", "VERSION", "STATE", "DESCRIPTION"];
        output::print_table(header, found.iter().map(table_row));
        Ok(())
    }
}

fn table_row(agent: &Value) -> [String; 4] {
    let cell = |field: &str| text::one_line(agent[field].as_str().unwrap_or_default());
    let id = cell("id");
    let state = match agent["row"].as_str() {
        Some(row) if row != id => format!("shipped as {row}"),
        _ => cell("state"),
    };
    let description = cell("description");
    let description = console::truncate_str(&description, MAX_DESCRIPTION_WIDTH, "…");
    [id, cell("version"), state, description.into_owned()]
}

/// Returns the shipped row whose part has the same package.
fn row_for(catalog: &Catalog, entry: &ListedAgent) -> Option<&'static str> {
    let sources = || entry.offers.iter().flat_map(|offer| &offer.part.sources);
    let is_offered =
        |package: &str| !package.is_empty() && sources().any(|source| source.package == package);
    Row::ids().find(|row| {
        let part = Part::named(&catalog.home, row);
        part.is_ok_and(|part| {
            part.sources
                .iter()
                .any(|source| is_offered(&source.package))
        })
    })
}

impl Add {
    pub async fn run(&self, catalog: &Catalog) -> Result<()> {
        // The keys are parsed here, since clap would quote a key that was given by mistake.
        let keys = self
            .key
            .iter()
            .map(|key| key.parse())
            .collect::<Result<Vec<Key>, _>>();
        let keys = keys.map_err(|expected| Failure::new(format!("--key: {expected}")))?;
        let entry = Index::read(self.from.as_deref()).await?.entry(&self.id)?;
        entry.earlier_record(catalog)?;
        let offer = if self.no_build {
            &entry.offers[0]
        } else {
            build(catalog, &entry).await?
        };
        output::notes(&acp_registry::store(catalog, &entry, offer, &keys)?);

        let agent = catalog.describe(&self.id)?;
        if let Some(row) = row_for(catalog, &entry) {
            output::note(&format!(
                "it also ships as {row}, which has your set-up and its hosts"
            ));
        } else if agent.lacks_key() {
            output::note(&agent.sign_in_hint());
        } else if agent.key_variables.is_empty() {
            output::note(&format!(
                "if it needs a key, add it again with `--key VARIABLE=HOST`; or {}",
                agent.sign_in_hint()
            ));
        }
        Ok(())
    }
}

/// Builds the first of the entry's offers that can be downloaded.
async fn build<'a>(catalog: &Catalog, entry: &'a ListedAgent) -> Result<&'a Offer> {
    let store = Store::connect(&catalog.home).await?;
    let mut missed = Vec::new();
    for offer in &entry.offers {
        let parts = offer.part.clone().and_needs(&catalog.home)?;
        let Err(failure) = Box::pin(store.require_all(&parts)).await else {
            return Ok(offer);
        };
        match failure.downcast() {
            Some(part::Error::Unreachable { .. } | part::Error::NoSource { .. }) => {
                missed.push(failure.to_string());
            }
            _ => return Err(failure),
        }
    }
    Err(Failure::new(missed.join("; "))
        .with_hint("nothing was added; check your network and proxy settings"))
}
