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

use crate::support::{Host, Run, serve, write};

/// Returns the tarball of version 1.0.0 of the npm package `ours`.
fn npm_tarball(host: &Host) -> Vec<u8> {
    let folder = host.folder("package");
    write(
        folder.join("package/package.json"),
        r#"{ "name": "ours", "version": "1.0.0" }"#,
    );
    let mut tar = host.program("tar");
    tar.current_dir(&folder)
        .args(["czf", "ours.tgz", "package"])
        .run()
        .ok();
    std::fs::read(folder.join("ours.tgz")).unwrap()
}

/// A server that records each request, as `METHOD host/path authorization`.
#[derive(Clone)]
struct RecordingServer {
    port: u16,
    seen: Arc<Mutex<Vec<String>>>,
}

impl RecordingServer {
    fn serving(routes: axum::Router) -> Self {
        let seen = Arc::<Mutex<Vec<String>>>::default();
        let kept = seen.clone();
        let note = move |request: Request, next: Next| {
            let header = |name| match request.headers().get(name) {
                Some(value) => value.to_str().unwrap(),
                None => "",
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

    /// Starts a server that answers every request with `text`.
    fn answering(text: &'static str) -> Self {
        Self::serving(axum::Router::new().fallback(text))
    }

    /// Returns the requests since this was last called.
    fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.seen.lock().unwrap())
    }
}
