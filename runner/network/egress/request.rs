//! One request's way to a host that no broker has a say in, with what the host adds to a download.

use axum::body::Body;
use axum::response::Response;
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Request, StatusCode};
use serde_json::Value;

use super::download::Download;
use super::visit::Visit;
use crate::config::registries::Credential;
use crate::network::http::Refusal;
use crate::network::mask::Mask;
use crate::network::rule;
use crate::network::upstream::Addresses;

/// A fetch names each object that it wants or has in about fifty bytes.
const MAX_WANTS: usize = 32 << 20;
/// git-lfs asks about a hundred files at a time.
const MAX_LFS_BATCH: usize = 1 << 20;

pub struct Trip<'a> {
    pub visit: &'a Visit,
    pub addresses: Addresses,
    pub origin: String,
    /// Whether the stand-ins in the address may be swapped for what they stand for.
    pub reveals: bool,
    /// Whether a credential of the person's may be added.
    pub lends: bool,
}

impl Trip<'_> {
    pub async fn download(
        &self,
        download: Download<'_>,
        head: Parts,
        body: Body,
    ) -> Result<Response, Refusal> {
        let to = &self.visit.destination;
        let forges = &self.visit.egress.forges;
        let address = |repository: &str| format!("{}{repository}", self.origin);
        let (repository, body) = match download {
            Download::Plain => {
                let lfs = head.uri.path().split_once("/info/lfs/objects/");
                let of_forge =
                    lfs.and_then(|(repository, _)| forges.credential(&address(repository)));
                let credential = of_forge.or_else(|| self.of_registry(&head));
                return self.send(head, Body::empty(), credential).await;
            }
            Download::GitRefs(repository) => {
                return self.list_refs(&address(repository), head).await;
            }
            Download::GitObjects(repository) => (
                repository,
                Body::new(http_body_util::Limited::new(body, MAX_WANTS)),
            ),
            Download::LfsBatch(repository) => {
                let batch = axum::body::to_bytes(body, MAX_LFS_BATCH)
                    .await
                    .unwrap_or_default();
                let batch: Value = serde_json::from_slice(&batch).unwrap_or_default();
                if batch["operation"] != "download" {
                    return Err(rule::not_a_download(to, "an LFS upload"));
                }
                // Written afresh from these alone, so that the server cannot read it otherwise.
                let fields = ["operation", "objects", "transfers", "ref", "hash_algo"].into_iter();
                let kept: Value = fields
                    .filter_map(|it| Some((it, batch.get(it)?.clone())))
                    .collect();
                (repository, kept.to_string().into())
            }
        };
        let repository = address(repository);
        let mut head = head;
        if matches!(download, Download::LfsBatch(_)) {
            head.headers.remove(header::CONTENT_LENGTH);
        }
        // An upload to some other server could borrow git's path.
        if !forges.is_confirmed(&repository) {
            self.list_refs(&repository, refs_request(&repository)?)
                .await?;
        }
        if !forges.is_confirmed(&repository) {
            return Err(rule::not_a_download(
                to,
                "a POST to what is not a git repository",
            ));
        }
        self.send(head, body, forges.credential(&repository)).await
    }

    /// Notes whether there is a repository, asking the person's helper if the server wants that.
    async fn list_refs(&self, repository: &str, head: Parts) -> Result<Response, Refusal> {
        let Visit {
            egress,
            destination,
            ..
        } = self.visit;
        let mut credential = egress
            .forges
            .credential(repository)
            .or_else(|| self.of_registry(&head));
        let mut reply = self
            .send(head.clone(), Body::empty(), credential.clone())
            .await?;
        if reply.status() == StatusCode::UNAUTHORIZED
            && self.lends
            && egress.is_trusted
            && let Some(given) = egress
                .forges
                .ask_helper(repository, &destination.host)
                .await
        {
            credential = Some(given);
            reply = self.send(head, Body::empty(), credential.clone()).await?;
        }
        let kind = reply
            .headers()
            .get(header::CONTENT_TYPE)
            .map(HeaderValue::as_bytes);
        if reply.status() == StatusCode::OK
            && kind.is_some_and(|kind| {
                kind.starts_with(b"application/x-git-upload-pack-advertisement")
            })
        {
            egress.forges.confirm(repository, credential);
        }
        Ok(reply)
    }

    fn of_registry(&self, head: &Parts) -> Option<Credential> {
        self.visit
            .egress
            .registries
            .credential(&self.origin, head.uri.path())
            .cloned()
    }

    pub async fn send(
        &self,
        mut head: Parts,
        body: Body,
        credential: Option<Credential>,
    ) -> Result<Response, Refusal> {
        let credential = credential.filter(|_| self.lends);
        if let Some(Ok(mut value)) = credential
            .as_ref()
            .map(|it| HeaderValue::try_from(it.header()))
        {
            value.set_sensitive(true);
            head.headers.insert(header::AUTHORIZATION, value);
        }
        let mask = Mask::of(credential.iter().flat_map(Credential::secrets));
        let mask = if self.reveals {
            self.reveal(&mut head, mask)?
        } else {
            mask
        };
        let request = Request::from_parts(head, body);
        self.visit
            .egress
            .upstreams
            .send(request, self.addresses, mask)
            .await
    }

    /// Gives the request its real address. Returns the mask that keeps that out of the reply too.
    fn reveal(&self, head: &mut Parts, mask: Mask) -> Result<Mask, Refusal> {
        let egress = &self.visit.egress;
        let asked = head.uri.path_and_query().map_or("/", |path| path.as_str());
        let mask = mask.swapping(
            egress.registries.swaps(&self.origin, asked),
            head.uri.path(),
        );
        if let Some(opened) = egress.redirects.find(&head.uri)
            && let Some(of_redirect) = opened.mask
        {
            head.uri = opened.address;
            return Ok(mask.and(of_redirect));
        }
        let real = egress.registries.real_request(&self.origin, asked);
        let address = format!("{}{real}", self.origin).parse();
        head.uri = address.map_err(|_| Refusal::bad_request("its path"))?;
        Ok(mask)
    }
}

fn refs_request(repository: &str) -> Result<Parts, Refusal> {
    let request = Request::get(format!("{repository}/info/refs?service=git-upload-pack"));
    let request = request
        .header("git-protocol", "version=2")
        .header(header::USER_AGENT, "git/2");
    Ok(request
        .body(())
        .map_err(|_| Refusal::bad_request("its path"))?
        .into_parts()
        .0)
}
