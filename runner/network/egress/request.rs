//! One request's way to a host that no broker has a say in, with what the host adds to a download.

use axum::body::Body;
use axum::response::Response;
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Request, StatusCode};
use serde_json::Value;

use super::connection::InspectedConnection;
use super::download::Download;
use crate::config::registries::Credential;
use crate::network::http::{self, Refusal};
use crate::network::mask::Mask;
use crate::network::rule;
use crate::network::upstream::Addresses;

/// A fetch names each object that it wants or has in about fifty bytes.
const MAX_WANTS: usize = 32 << 20;
/// git-lfs asks about a hundred files at a time.
const MAX_LFS_BATCH: usize = 1 << 20;
/// The fields of an LFS batch that are passed on.
const LFS_BATCH_FIELDS: [&str; 5] = ["operation", "objects", "transfers", "ref", "hash_algo"];
/// The content type with which a git server lists its refs.
const GIT_ADVERTISEMENT: &[u8] = b"application/x-git-upload-pack-advertisement";

/// How one of a machine's requests is sent on, and what may be added to it.
pub struct UpstreamRequest<'a> {
    pub connection: &'a InspectedConnection,
    pub addresses: Addresses,
    /// The scheme, host and port of its address.
    pub origin: String,
    /// Whether the stand-ins in the address may be swapped for what they stand for.
    pub may_reveal: bool,
    /// Whether a credential of the person's may be added.
    pub may_add_credential: bool,
}

impl UpstreamRequest<'_> {
    /// Sends a download, with the person's credential for it if there is one.
    pub async fn download(
        &self,
        download: Download<'_>,
        mut head: Parts,
        body: Body,
    ) -> Result<Response, Refusal> {
        match download {
            Download::Plain => {
                let credential = self
                    .lfs_credential(&head)
                    .or_else(|| self.registry_credential(&head));
                self.send(head, Body::empty(), credential).await
            }
            Download::GitRefs(path) => self.list_refs(&self.repository_at(path), head).await,
            Download::GitObjects(path) => {
                let body = Body::new(http_body_util::Limited::new(body, MAX_WANTS));
                self.post_to_repository(path, head, body).await
            }
            Download::LfsBatch(path) => {
                let body = self.checked_lfs_batch(body).await?;
                head.headers.remove(header::CONTENT_LENGTH);
                self.post_to_repository(path, head, body).await
            }
        }
    }

    /// Returns the whole address of the repository at `path`.
    fn repository_at(&self, path: &str) -> String {
        format!("{}{path}", self.origin)
    }

    /// Returns the body to send for an LFS batch, unless it asks for more than a download.
    async fn checked_lfs_batch(&self, body: Body) -> Result<Body, Refusal> {
        let bytes = axum::body::to_bytes(body, MAX_LFS_BATCH)
            .await
            .unwrap_or_default();
        let batch: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        if batch["operation"] != "download" {
            let to = &self.connection.destination;
            return Err(rule::not_a_download(to, "an LFS upload"));
        }
        // It is written afresh from these alone, so that the server cannot read it otherwise.
        let kept: Value = LFS_BATCH_FIELDS
            .into_iter()
            .filter_map(|name| Some((name, batch.get(name)?.clone())))
            .collect();
        Ok(kept.to_string().into())
    }

    /// Sends a POST of a git fetch, if the server has a repository at `path`. An upload to some
    /// other server could borrow git's path.
    async fn post_to_repository(
        &self,
        path: &str,
        head: Parts,
        body: Body,
    ) -> Result<Response, Refusal> {
        let forges = &self.connection.egress.forges;
        let repository = self.repository_at(path);
        if !forges.is_confirmed(&repository) {
            self.list_refs(&repository, refs_request(&repository)?)
                .await?;
        }
        if !forges.is_confirmed(&repository) {
            let what = "a POST to what is not a git repository";
            return Err(rule::not_a_download(&self.connection.destination, what));
        }
        self.send(head, body, forges.credential(&repository)).await
    }

    /// Asks for a repository's refs, and confirms it if the server answers as git does. The
    /// person's helper is asked if the server wants a credential.
    async fn list_refs(&self, repository: &str, head: Parts) -> Result<Response, Refusal> {
        let egress = &self.connection.egress;
        let host = &self.connection.destination.host;
        let mut credential = egress
            .forges
            .credential(repository)
            .or_else(|| self.registry_credential(&head));
        let mut reply = self
            .send(head.clone(), Body::empty(), credential.clone())
            .await?;

        if reply.status() == StatusCode::UNAUTHORIZED
            && self.may_add_credential
            && egress.is_trusted
            && let Some(given) = egress.forges.ask_helper(repository, host).await
        {
            credential = Some(given);
            reply = self.send(head, Body::empty(), credential.clone()).await?;
        }

        if reply.status() == StatusCode::OK
            && let Some(content_type) = reply.headers().get(header::CONTENT_TYPE)
            && content_type.as_bytes().starts_with(GIT_ADVERTISEMENT)
        {
            egress.forges.confirm(repository, credential);
        }
        Ok(reply)
    }

    /// Returns the credential of the repository whose LFS file a request is for, if it is for one.
    fn lfs_credential(&self, head: &Parts) -> Option<Credential> {
        let (path, _) = head.uri.path().split_once("/info/lfs/objects/")?;
        let forges = &self.connection.egress.forges;
        forges.credential(&self.repository_at(path))
    }

    fn registry_credential(&self, head: &Parts) -> Option<Credential> {
        let registries = &self.connection.egress.registries;
        registries
            .credential(&self.origin, head.uri.path())
            .cloned()
    }

    /// Sends the request, with the credential and the real address as far as it may have them.
    /// Neither shows in the reply.
    pub async fn send(
        &self,
        mut head: Parts,
        body: Body,
        credential: Option<Credential>,
    ) -> Result<Response, Refusal> {
        let mut mask = Mask::default();
        if self.may_add_credential
            && let Some(credential) = &credential
        {
            if let Ok(mut value) = HeaderValue::try_from(credential.header()) {
                value.set_sensitive(true);
                head.headers.insert(header::AUTHORIZATION, value);
            }
            mask = Mask::of(credential.secrets());
        }
        if self.may_reveal {
            mask = self.reveal(&mut head, mask)?;
        }
        let request = Request::from_parts(head, body);
        let upstreams = &self.connection.egress.upstreams;
        upstreams.send(request, self.addresses, mask).await
    }

    /// Gives the request its real address. Returns the mask that keeps that out of the reply too.
    fn reveal(&self, head: &mut Parts, mask: Mask) -> Result<Mask, Refusal> {
        let egress = &self.connection.egress;
        let asked = http::path_and_query(&head.uri);
        let swaps = egress.registries.swaps(&self.origin, asked);
        let mask = mask.swapping(swaps, head.uri.path());
        if let Some(opened) = egress.redirects.find(&head.uri)
            && let Some(of_redirect) = opened.mask
        {
            head.uri = opened.address;
            return Ok(mask.and(of_redirect));
        }
        let real = egress.registries.real_request(&self.origin, asked);
        head.uri = http::address_at(&self.origin, &real)?;
        Ok(mask)
    }
}

/// Returns the request with which git begins a fetch.
fn refs_request(repository: &str) -> Result<Parts, Refusal> {
    let request = Request::get(format!("{repository}/info/refs?service=git-upload-pack"))
        .header("git-protocol", "version=2")
        .header(header::USER_AGENT, "git/2")
        .body(())
        .map_err(|_| Refusal::bad_request("its path"))?;
    let (head, ()) = request.into_parts();
    Ok(head)
}
