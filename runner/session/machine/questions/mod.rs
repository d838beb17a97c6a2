//! The runner's own questions to the person. Each is an [`OwnQuestion`].
//!
//! Where a new one goes depends on what causes it:
//!
//! - **A machine wants something that lasts,** such as a tool, a port or Docker. Add a variant to
//!   `config::answers::Permit` and its words to `question` in [`permits`], and call
//!   `PersonChannel::agrees_to` in the machine's service. The answer holds for the session or the
//!   folder.
//! - **A machine wants one act in the person's name,** such as a push. Call
//!   `PersonChannel::confirms` with a `Confirmation` that has the words. [`confirmation`] asks it.
//! - **A machine calls a host that is not listed.** That one question is in [`host_approval`].
//! - **The runner asks around a turn or in a slash command,** as in "apply these changes?". Make
//!   an [`OwnQuestion`] there, and pass it to `Review::confirm` if `Review::asks` is set.
//!
//! [`consent`] has what the first three share: who is asked, and the answers so far.

mod confirmation;
mod consent;
mod host_approval;
mod own_question;
mod permits;

use std::sync::Arc;

use consent::Consent;
pub use consent::Respondent;
pub use own_question::{ABOUT_APPLY, NO, OwnQuestion, YES, new_tool_call_id, text_block};

use crate::machine::{Launcher, Machine};

/// Sends the machine's notices to `respondent`, and its questions too if it may ask any.
pub fn connect_respondent(machine: &Machine, launcher: &Launcher, respondent: Arc<dyn Respondent>) {
    let person = &machine.person;
    if launcher.asks() {
        let agent = &launcher.agent.id;
        let folder = machine.folders.main();
        let consent = Consent::new(respondent.clone(), agent, launcher.home(), folder);
        let consent = Arc::new(consent);
        let groups = machine.groups.clone();
        machine.ask_about_hosts(host_approval::handler(consent.clone(), groups));
        let _ = person.approval.set(permits::handler(consent.clone()));
        let _ = person.confirmer.set(confirmation::handler(consent));
    }
    let listener = Box::new(move |notice: &str| respondent.tell(notice));
    let _ = person.listener.set(listener);
}
