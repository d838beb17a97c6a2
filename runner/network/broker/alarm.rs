//! Tells the person at once when a vendor refuses a key. Agents retry in silence, some for minutes.

use std::collections::HashMap;
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use axum::response::Response;
use hyper::header::RETRY_AFTER;
use hyper::{Method, StatusCode};

use super::Route;
use crate::base::host::Destination;
use crate::base::task::lock;

/// The same warning is not given again sooner.
const REPEAT_INTERVAL: Duration = Duration::from_mins(1);

type Listener = Box<dyn Fn(&str) + Send + Sync>;

/// What warns the person of a vendor's refusals.
#[derive(Default)]
pub struct Alarm {
    /// What shows a warning, which is Markdown. With none, warnings go to the log.
    pub listener: OnceLock<Listener>,
    /// The recent refusals, by the key's origin and their status.
    streaks: Mutex<HashMap<(String, StatusCode), Streak>>,
}

/// The refusals of one key with one status.
struct Streak {
    began: Instant,
    count: usize,
}

impl Alarm {
    /// Warns of a reply that refuses the route's key, unless the same was just warned of.
    pub(super) fn on_reply(
        &self,
        method: &Method,
        reply: &Response,
        upstream: &Destination,
        route: &Route,
    ) {
        let Some(warning) = warning_for(method, reply, upstream, route) else {
            return;
        };
        let [origin, _] = &route.origin;
        let mut streaks = lock(&self.streaks);
        streaks.retain(|_, streak| streak.began.elapsed() < REPEAT_INTERVAL);
        let streak = streaks
            .entry((origin.clone(), reply.status()))
            .or_insert(Streak {
                began: Instant::now(),
                count: 0,
            });
        streak.count += 1;

        // A sign-in is refreshed after its first refusal, which mostly mends it.
        let may_recover = route.sign_in().is_some() && reply.status() == StatusCode::UNAUTHORIZED;
        let warns_at = if may_recover { 2 } else { 1 };
        if streak.count != warns_at {
            return;
        }
        if let Some(listener) = self.listener.get() {
            listener(&warning);
        } else {
            tracing::warn!("{warning}");
        }
    }
}

/// Returns what to tell the person of a reply, if it refuses or limits the route's key.
fn warning_for(
    method: &Method,
    reply: &Response,
    upstream: &Destination,
    route: &Route,
) -> Option<String> {
    let [origin, remedy] = &route.origin;
    let host = &upstream.host;
    match reply.status() {
        StatusCode::UNAUTHORIZED => Some(format!(
            "{host} does not accept the key from {origin} (401): {remedy}."
        )),
        // Agents read about features that an account may well lack.
        StatusCode::FORBIDDEN if method != Method::GET => Some(format!(
            "{host} forbids this request with the key from {origin} (403): \
             check that its account may use this model, or {remedy}."
        )),
        StatusCode::TOO_MANY_REQUESTS => {
            let wait = match seconds_to_wait(reply) {
                Some(seconds) => format!("wait {seconds} s"),
                None => "wait".into(),
            };
            Some(format!(
                "{host} is limiting the key from {origin} (429): {wait}, or check its quota."
            ))
        }
        _ => None,
    }
}

fn seconds_to_wait(reply: &Response) -> Option<u32> {
    let value = reply.headers().get(RETRY_AFTER)?;
    value.to_str().ok()?.parse().ok()
}
