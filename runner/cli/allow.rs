//! `allow HOST`

use serde_json::json;

use super::output;
use crate::base::allow_entry::AllowEntry;
use crate::base::data_file::DataFile;
use crate::base::failure::{Failure, Result};
use crate::base::home::Home;
use crate::config::allow::AllowedHosts;

#[derive(clap::Args)]
pub struct Args {
    /// `host`, `*.host` or `host:port`; for downloads only, `read:host` or `@packages`
    #[arg(value_name = "HOST", required_unless_present = "list")]
    hosts: Vec<AllowEntry>,
    /// List the allowed hosts
    #[arg(long, conflicts_with_all = ["hosts", "remove"])]
    list: bool,
    /// Stop allowing the hosts
    #[arg(long)]
    remove: bool,
    /// Print JSON
    #[arg(long, requires = "list")]
    json: bool,
}

impl Args {
    pub fn run(self, home: &Home) -> Result<()> {
        if self.list {
            let hosts = AllowedHosts::read(home)?.hosts;
            output::print_list(&hosts, self.json, |host| json!(host), ToString::to_string);
            Ok(())
        } else if self.remove {
            AllowedHosts::edit(home, |allowed| remove(allowed, &self.hosts))
        } else {
            AllowedHosts::edit(home, |allowed| {
                add(allowed, self.hosts);
                Ok(())
            })
        }
    }
}

fn add(allowed: &mut AllowedHosts, hosts: Vec<AllowEntry>) {
    for host in hosts {
        if !allowed.hosts.contains(&host) {
            allowed.hosts.push(host);
        }
    }
}

/// Takes the hosts off the list, and fails if one is not on it.
fn remove(allowed: &mut AllowedHosts, hosts: &[AllowEntry]) -> Result<()> {
    for host in hosts {
        if !allowed.hosts.contains(host) {
            return Err(Failure::new(format!("{host} is not on the list"))
                .with_hint("`acp-runner allow --list` shows it"));
        }
        allowed.hosts.retain(|listed| listed != host);
    }
    Ok(())
}
