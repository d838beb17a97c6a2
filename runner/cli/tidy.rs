//! Delivers what killed sessions have left in live workspaces.

use super::output;
use crate::base::home::Home;
use crate::engine::Engine;
use crate::volumes;
use crate::volumes::live_git;

/// Upgrades what earlier releases left of live repositories, and lets each live workspace catch up.
/// A failure is only noted.
pub async fn catch_up(engine: &Engine, home: &Home) {
    output::notes(&Box::pin(live_git::upgrade::run(engine, home, None)).await);
    let all = volumes::all(engine, home, None).await;
    for live in all.iter().flatten().filter(|workspace| workspace.is_live()) {
        if let Err(failure) = Box::pin(live.catch_up()).await {
            output::note(&failure.report());
        }
    }
}
