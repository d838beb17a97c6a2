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

/// The same words are not said again sooner.
const QUIET: Duration = Duration::from_mins(1);

type Listener = Box<dyn Fn(&str) + Send + Sync>;

#[derive(Default)]
pub struct Alarm {
    /// It takes Markdown. With none, the words go to the log.
    pub listener: OnceLock<Listener>,
    /// When each key's run of one status began, and how long it is.
    runs: Mutex<HashMap<(String, StatusCode), (Instant, usize)>>,
}

impl Alarm {
    pub(super) fn hear(
        &self,
        method: &Method,
        reply: &Response,
        host: &Destination,
        route: &Route,
    ) {
        let ([origin, mend], host) = (&route.origin, &host.host);
        let words = match reply.status() {
            StatusCode::UNAUTHORIZED => {
                format!("{host} does not accept the key from {origin} (401): {mend}.")
            }
            // Agents read about features that an account may well lack.
            StatusCode::FORBIDDEN if method != Method::GET => format!(
                "{host} forbids this request with the key from {origin} (403): \
                 check that its account may use this model, or {mend}."
            ),
            StatusCode::TOO_MANY_REQUESTS => {
                let seconds = reply
                    .headers()
                    .get(RETRY_AFTER)
                    .and_then(|it| it.to_str().ok()?.parse::<u32>().ok());
                let wait = seconds.map_or("wait".into(), |seconds| format!("wait {seconds} s"));
                format!(
                    "{host} is limiting the key from {origin} (429): {wait}, or check its quota."
                )
            }
            _ => return,
        };
        let mut runs = lock(&self.runs);
        runs.retain(|_, (began, _)| began.elapsed() < QUIET);
        let (_, count) = runs
            .entry((origin.clone(), reply.status()))
            .or_insert((Instant::now(), 0));
        *count += 1;
        // A sign-in is refreshed after its first refusal, which mostly mends it.
        let may_heal = route.sign_in().is_some() && reply.status() == StatusCode::UNAUTHORIZED;
        if *count == 1 + usize::from(may_heal) {
            self.listener
                .get()
                .map_or_else(|| tracing::warn!("{words}"), |listener| listener(&words));
        }
    }
}
