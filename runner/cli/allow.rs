//! `allow HOST`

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
    #[arg(long, requires = "list")]
    json: bool,
}

impl Args {
    pub fn run(self, home: &Home) -> Result<()> {
        if self.list {
            let hosts = AllowedHosts::read(home)?.hosts;
            if self.json {
                output::print_json(&hosts);
            } else {
                hosts.iter().for_each(output::print);
            }
            return Ok(());
        }
        AllowedHosts::edit(home, |allowed| {
            for host in self.hosts {
                match (allowed.hosts.contains(&host), self.remove) {
                    (false, false) => allowed.hosts.push(host),
                    (true, true) => allowed.hosts.retain(|listed| *listed != host),
                    (false, true) => {
                        return Err(Failure::new(format!("{host} is not on the list"))
                            .with_hint("`acp-runner allow --list` shows it"));
                    }
                    (true, false) => {}
                }
            }
            Ok(())
        })
    }
}
