//! The requests to an inspected host, each judged by itself.

use axum::body::Body;
use axum::response::Response;
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use hyper::{Request, StatusCode};
use tokio::io::{AsyncBufReadExt, BufReader, BufWriter};

use super::Admission;
use super::connection::InspectedConnection;
use super::download::{self, Download};
use super::redirects::{OpenedAddress, RedirectChain, RedirectTarget};
use super::request::UpstreamRequest;
use crate::base::host::Destination;
use crate::base::net::{Socket, TLS_BUFFER};
use crate::base::secret::STAND_IN_PREFIX;
use crate::network::broker::Relayed;
use crate::network::http::{self, Refusal};
use crate::network::rule::{self, Access};
use crate::network::upstream::Addresses;

/// The first byte of a TLS handshake. Some clients tunnel plain HTTP too.
const HANDSHAKE: u8 = 0x16;

impl InspectedConnection {
    /// Answers the requests on a connection, and ends its TLS if it begins with a handshake.
    pub async fn serve(mut self, connection: Socket) {
        let mut connection = BufReader::with_capacity(1, connection);
        self.is_tls = connection
            .fill_buf()
            .await
            .is_ok_and(|bytes| bytes == [HANDSHAKE]);
        let connection: Socket = if self.is_tls {
            let Some(authority) = &self.egress.authority else {
                return;
            };
            let connection = BufWriter::with_capacity(TLS_BUFFER, connection);
            let accept = async {
                authority
                    .server(&self.destination.host)?
                    .accept(connection)
                    .await
            };
            match accept.await {
                Ok(connection) => Box::new(connection),
                Err(error) => return self.explain_handshake(&error),
            }
        } else {
            Box::new(connection)
        };
        http::serve(connection, move |request| self.clone().answer(request)).await;
    }

    /// Logs a refusal if a handshake has failed other than by the client's hanging up.
    fn explain_handshake(&self, error: &std::io::Error) {
        let host = &self.destination;
        let sentence = format!(
            "a program in the machine did not accept its CA for {host} ({error}); \
             the CA is in the file that SSL_CERT_FILE names"
        );
        // A client that hangs up may only have changed its mind.
        if error.kind() == std::io::ErrorKind::InvalidData {
            self.egress
                .refuse(host, "", &Refusal::forbidden("ca-not-accepted", sentence));
        }
    }

    /// Answers one request, with the server's reply or with a refusal.
    pub async fn answer(self, request: Request<Body>) -> Response {
        let path = request.uri().path().to_owned();
        let relayed = Box::pin(self.relay(request)).await;
        relayed.unwrap_or_else(|refusal| {
            let is_about_host = self.admission.is_none() && refusal.code == rule::UNLISTED;
            let path = if is_about_host { "" } else { &path };
            self.egress.refuse(&self.destination, path, &refusal)
        })
    }

    fn origin(&self) -> String {
        self.destination
            .origin(if self.is_tls { "https" } else { "http" })
    }

    /// Returns the request's head with its whole address, written from what was checked.
    fn addressed(&self, mut head: Parts) -> Result<Parts, Refusal> {
        head.uri = http::address_at(&self.origin(), http::path_and_query(&head.uri))?;
        Ok(head)
    }

    async fn relay(&self, request: Request<Body>) -> Result<Response, Refusal> {
        let is_exact = self.check_host(&request)?;
        if let Some(admission) = &self.admission {
            return self.relay_with(admission.clone()?, is_exact, request).await;
        }
        self.relay_to_partly_open(is_exact, request).await
    }

    /// Relays a request to a host of which only some addresses are open: by a redirect, or else by
    /// an admission for this request.
    async fn relay_to_partly_open(
        &self,
        is_exact: bool,
        request: Request<Body>,
    ) -> Result<Response, Refusal> {
        let (given, body) = request.into_parts();
        let head = self.addressed(given.clone())?;
        let is_get = matches!(
            download::classify(&head),
            Ok(Download::Plain | Download::GitRefs(_))
        );
        if is_get && let Some(opened) = self.egress.redirects.find(&head.uri) {
            match self.follow(&opened, &head).await {
                // No redirect opens a private address, but a group may hold that host.
                Err(refusal) if refusal.code == rule::PRIVATE => {}
                followed => return followed,
            }
        }

        let download = if is_get && !http::may_climb(head.uri.path()) {
            Some(head.uri.to_string())
        } else {
            None
        };
        let admission = self.egress.admit(&self.destination, download).await?;
        self.relay_with(admission, is_exact, Request::from_parts(given, body))
            .await
    }

    /// Downloads from an address that a redirect has opened.
    async fn follow(&self, opened: &OpenedAddress, given: &Parts) -> Result<Response, Refusal> {
        let head = opened.request(given);
        let request = Request::from_parts(head.clone(), Body::empty());
        let upstreams = &self.egress.upstreams;
        let mask = opened.mask.clone().unwrap_or_default();
        let mut reply = upstreams.send(request, Addresses::Checked, mask).await?;
        self.egress
            .log()
            .note_redirect(&self.destination, &opened.from);
        if let Some(target) = RedirectTarget::of(&given.uri, &reply) {
            self.open(target, opened.chain.with_request(&head), &mut reply)?;
        }
        Ok(reply)
    }

    /// Returns whether the machine could not follow a redirect of this host's unless it is opened.
    fn should_open(&self, target: &RedirectTarget, access: Access) -> bool {
        let may_be_closed = self.egress.partly_in_groups.contains(&self.destination)
            || Destination::of_url(&target.seen).as_ref() != Some(&self.destination);
        target.real.is_some() || (access == Access::Downloads && may_be_closed)
    }

    /// Opens the address to which `reply` redirects.
    fn open(
        &self,
        target: RedirectTarget,
        chain: RedirectChain,
        reply: &mut Response,
    ) -> Result<(), Refusal> {
        let redirects = &self.egress.redirects;
        let is_opened = redirects.open(&self.destination, chain, target)?;
        if is_opened {
            // A client that kept the redirect would skip the request that opens the address.
            reply
                .headers_mut()
                .insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
        }
        Ok(())
    }

    /// Relays a request under an admission: through the broker if it is one of its own, or else as
    /// far as the admission goes. See [`Self::check_host`] for `is_exact`.
    async fn relay_with(
        &self,
        admission: Admission,
        is_exact: bool,
        mut request: Request<Body>,
    ) -> Result<Response, Refusal> {
        let to = &self.destination;
        if self.egress.broker.guards(to) {
            if !is_exact {
                let sentence = format!("a key goes only to {}, written just so", to.host);
                return Err(other_host(sentence));
            }
            request = match self.egress.broker.relay(request, Some(to)).await? {
                Relayed::Answered(response) => return Ok(response),
                Relayed::Foreign(request) => *request,
            };
        }
        let Some(access) = admission.access else {
            let sentence = format!(
                "{} {} was refused, because {to} takes only the machine's stand-in key; {}",
                request.method(),
                request.uri().path(),
                rule::how_to_allow(to)
            );
            return Err(Refusal::new(StatusCode::UNAUTHORIZED, "bad-key", sentence));
        };
        let response = self.send(admission, access, is_exact, request).await?;
        self.egress.note_allowed(to, admission.reason);
        Ok(response)
    }

    /// Sends on a request that gets no key, if `access` covers it.
    async fn send(
        &self,
        admission: Admission,
        access: Access,
        is_exact: bool,
        request: Request<Body>,
    ) -> Result<Response, Refusal> {
        let (head, body) = request.into_parts();
        let head = self.addressed(head)?;
        let download = download::classify(&head);
        let addresses = if download.is_ok() {
            admission.download_addresses
        } else {
            admission.addresses
        };
        let is_plain = is_exact && !http::may_climb(head.uri.path());
        let upstream = UpstreamRequest {
            connection: self,
            addresses,
            origin: self.origin(),
            may_reveal: is_plain && download.is_ok(),
            may_add_credential: is_plain && !has_own_credential(&head),
        };

        match (download, access) {
            (Ok(Download::LfsBatch(_)), Access::Any) if addresses == admission.addresses => {
                upstream.send(head, body, None).await
            }
            (Ok(download @ (Download::Plain | Download::GitRefs(_))), _) => {
                let mut reply = upstream.download(download, head.clone(), body).await?;
                if let Some(target) = RedirectTarget::of(&head.uri, &reply)
                    && self.should_open(&target, access)
                {
                    let chain = RedirectChain::default().with_request(&head);
                    self.open(target, chain, &mut reply)?;
                }
                Ok(reply)
            }
            (Ok(download), _) => upstream.download(download, head.clone(), body).await,
            (Err(_), Access::Any) => upstream.send(head, body, None).await,
            (Err(what), Access::Downloads) => Err(rule::not_a_download(&self.destination, &what)),
        }
    }

    /// Refuses a request for another host than the connection's. Returns whether both name the host
    /// plainly, without which no secret is added.
    fn check_host(&self, request: &Request<Body>) -> Result<bool, Refusal> {
        let to = &self.destination;
        let headers = request.headers().get_all(header::HOST).iter();
        let in_headers = headers.map(|value| value.to_str().unwrap_or_default());
        let in_address = request.uri().authority().map(Authority::as_str);
        let mut is_exact = self.is_spelled_plainly;
        for text in in_headers.chain(in_address) {
            match text.parse::<Authority>() {
                Ok(named) if self.is_to(&named) => is_exact &= named.host() == to.host.to_string(),
                _ => {
                    let sentence =
                        format!("the connection is to {to}, and the request is for another host");
                    return Err(other_host(sentence));
                }
            }
        }
        if !request.uri().path().starts_with('/') {
            return Err(Refusal::bad_request("its path"));
        }
        Ok(is_exact)
    }

    /// Returns whether `named` is the connection's destination, however it is spelled.
    fn is_to(&self, named: &Authority) -> bool {
        let to = &self.destination;
        let default_port = if self.is_tls {
            http::HTTPS_PORT
        } else {
            http::HTTP_PORT
        };
        named.host().parse().is_ok_and(|host| to.host == host)
            && named.port_u16().unwrap_or(default_port) == to.port
    }
}

fn other_host(sentence: String) -> Refusal {
    Refusal::new(StatusCode::MISDIRECTED_REQUEST, "other-host", sentence)
}

/// Returns whether a request has an `Authorization` that does not begin as a stand-in does.
fn has_own_credential(head: &Parts) -> bool {
    let given = head
        .headers
        .get(header::AUTHORIZATION)
        .map(HeaderValue::as_bytes);
    given.is_some_and(|value| !value.starts_with(STAND_IN_PREFIX.as_bytes()))
}
