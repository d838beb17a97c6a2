//! Hosts for which the proxy ends TLS: vendors, forges and package registries.

mod downloads;
mod ecosystems;
mod forge;
mod makers;
mod providers;
mod redirects;
mod rows;
mod sign_in;
mod tokens;
mod vendor;

use std::sync::{Arc, Mutex};

use axum::extract::Request;
use axum::middleware::{Next, from_fn};

use crate::support::serve;

/// A server, and each request that it got, as `METHOD host/path authorization`.
#[derive(Clone)]
struct Witness {
    port: u16,
    seen: Arc<Mutex<Vec<String>>>,
}

impl Witness {
    fn serving(routes: axum::Router) -> Self {
        let seen = Arc::<Mutex<Vec<String>>>::default();
        let kept = seen.clone();
        let note = move |request: Request, next: Next| {
            let header = |name| {
                request
                    .headers()
                    .get(name)
                    .map_or("", |it| it.to_str().unwrap())
            };
            let method = request.method();
            let uri = request.uri();
            let line = format!(
                "{method} {}{uri} {}",
                header("host"),
                header("authorization")
            );
            kept.lock().unwrap().push(line.trim().to_owned());
            next.run(request)
        };
        Self {
            port: serve(routes.layer(from_fn(note))),
            seen,
        }
    }

    /// Those since the last call.
    fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.seen.lock().unwrap())
    }
}
