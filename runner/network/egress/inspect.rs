//! The requests to an inspected host, each judged by itself.

use axum::body::Body;
use axum::response::Response;
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Request, StatusCode};
use tokio::io::{AsyncBufReadExt, BufReader, BufWriter};

use super::Pass;
use super::download::{self, Download};
use super::redirects::{Opened, Target, Trail};
use super::trip::Trip;
use super::visit::Visit;
use crate::base::host::Destination;
use crate::base::net::{Socket, TLS_BUFFER};
use crate::base::secret::STAND_IN_PREFIX;
use crate::network::broker::Relayed;
use crate::network::http::{self, Refusal};
use crate::network::rule::{self, Access};
use crate::network::upstream::Addresses;

/// The first byte of a TLS handshake. Some clients tunnel plain HTTP too.
const HANDSHAKE: u8 = 0x16;

impl Visit {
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

    pub async fn answer(self, request: Request<Body>) -> Response {
        let path = request.uri().path().to_owned();
        let relayed = Box::pin(self.relay(request)).await;
        relayed.unwrap_or_else(|refusal| {
            let is_about_host = self.pass.is_none() && refusal.code == rule::UNLISTED;
            self.egress.refuse(
                &self.destination,
                if is_about_host { "" } else { &path },
                &refusal,
            )
        })
    }

    fn origin(&self) -> String {
        self.destination
            .origin(if self.is_tls { "https" } else { "http" })
    }

    /// The request's head with its whole address, written from what was checked.
    fn addressed(&self, mut head: Parts) -> Result<Parts, Refusal> {
        let path = head.uri.path_and_query().map_or("/", |path| path.as_str());
        let address = format!("{}{path}", self.origin()).parse();
        head.uri = address.map_err(|_| Refusal::bad_request("its path"))?;
        Ok(head)
    }

    async fn relay(&self, request: Request<Body>) -> Result<Response, Refusal> {
        let is_exact = self.check_host(&request)?;
        if let Some(pass) = &self.pass {
            return self.relay_with(pass.clone()?, is_exact, request).await;
        }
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
        let stays_below = is_get && !http::may_climb(head.uri.path());
        let download = stays_below.then(|| head.uri.to_string());
        let pass = self.egress.admit(&self.destination, download).await?;
        self.relay_with(pass, is_exact, Request::from_parts(given, body))
            .await
    }

    /// Downloads from an address that a redirect has opened.
    async fn follow(&self, opened: &Opened, given: &Parts) -> Result<Response, Refusal> {
        let head = opened.request(given);
        let request = Request::from_parts(head.clone(), Body::empty());
        let upstreams = &self.egress.upstreams;
        let mask = opened.mask.clone().unwrap_or_default();
        let mut reply = upstreams.send(request, Addresses::Checked, mask).await?;
        self.egress
            .log()
            .note_redirect(&self.destination, &opened.from);
        if let Some(target) = Target::of(&given.uri, &reply) {
            self.open(target, opened.trail.then(&head), &mut reply)?;
        }
        Ok(reply)
    }

    /// Whether the machine could not follow a redirect of this host's unless it is opened.
    fn should_open(&self, target: &Target, access: Access) -> bool {
        let may_be_closed = self.egress.partly_in_groups.contains(&self.destination)
            || Destination::of_url(&target.seen).as_ref() != Some(&self.destination);
        target.real.is_some() || (access == Access::Downloads && may_be_closed)
    }

    /// Opens the address to which `reply` redirects.
    fn open(&self, target: Target, trail: Trail, reply: &mut Response) -> Result<(), Refusal> {
        if self
            .egress
            .redirects
            .open(&self.destination, trail, target)?
        {
            // A client that kept the redirect would skip the request that opens the address.
            reply
                .headers_mut()
                .insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
        }
        Ok(())
    }

    async fn relay_with(
        &self,
        pass: Pass,
        is_exact: bool,
        mut request: Request<Body>,
    ) -> Result<Response, Refusal> {
        let to = &self.destination;
        if self.egress.broker.guards(to) {
            if !is_exact {
                let sentence = format!("a key goes only to {}, written just so", to.host);
                return Err(Refusal::new(
                    StatusCode::MISDIRECTED_REQUEST,
                    "other-host",
                    sentence,
                ));
            }
            request = match self.egress.broker.relay(request, Some(to)).await? {
                Relayed::Answered(response) => return Ok(response),
                Relayed::Foreign(request) => *request,
            };
        }
        let Some(access) = pass.access else {
            let sentence = format!(
                "{} {} was refused, because {to} takes only the machine's stand-in key; {}",
                request.method(),
                request.uri().path(),
                rule::how_to_allow(&to.to_string())
            );
            return Err(Refusal::new(StatusCode::UNAUTHORIZED, "bad-key", sentence));
        };
        let (head, body) = request.into_parts();
        let head = self.addressed(head)?;
        let download = download::classify(&head);
        let is_plain = is_exact && !http::may_climb(head.uri.path());
        let trip = Trip {
            visit: self,
            addresses: if download.is_ok() {
                pass.download_addresses
            } else {
                pass.addresses
            },
            origin: self.origin(),
            reveals: is_plain && download.is_ok(),
            lends: is_plain && !has_own_credential(&head),
        };
        let response = match (download, access) {
            (Ok(Download::LfsBatch(_)), Access::Any) if trip.addresses == pass.addresses => {
                trip.send(head, body, None).await?
            }
            (Ok(download @ (Download::Plain | Download::GitRefs(_))), _) => {
                let mut reply = trip.download(download, head.clone(), body).await?;
                let target = Target::of(&head.uri, &reply);
                if let Some(target) = target.filter(|target| self.should_open(target, access)) {
                    self.open(target, Trail::default().then(&head), &mut reply)?;
                }
                reply
            }
            (Ok(download), _) => trip.download(download, head.clone(), body).await?,
            (Err(_), Access::Any) => trip.send(head, body, None).await?,
            (Err(what), Access::Downloads) => return Err(rule::not_a_download(to, &what)),
        };
        self.egress.allowed(to, pass.reason);
        Ok(response)
    }

    /// Refuses a request for another host than the connection's. Returns whether both name the host
    /// plainly, without which no secret is added.
    fn check_host(&self, request: &Request<Body>) -> Result<bool, Refusal> {
        let to = &self.destination;
        let usual = if self.is_tls { 443 } else { 80 };
        let headers = request.headers().get_all(header::HOST).iter();
        let named = headers.map(|value| value.to_str().unwrap_or_default());
        let mut is_exact = self.is_spelled_plainly;
        for text in named.chain(
            request
                .uri()
                .authority()
                .map(hyper::http::uri::Authority::as_str),
        ) {
            let authority = text
                .parse::<hyper::http::uri::Authority>()
                .ok()
                .filter(|it| {
                    it.host().parse().is_ok_and(|host| to.host == host)
                        && it.port_u16().unwrap_or(usual) == to.port
                });
            let authority = authority.ok_or_else(|| {
                let sentence =
                    format!("the connection is to {to}, and the request is for another host");
                Refusal::new(StatusCode::MISDIRECTED_REQUEST, "other-host", sentence)
            })?;
            is_exact &= authority.host() == to.host.to_string();
        }
        if !request.uri().path().starts_with('/') {
            return Err(Refusal::bad_request("its path"));
        }
        Ok(is_exact)
    }
}

fn has_own_credential(head: &Parts) -> bool {
    let given = head
        .headers
        .get(header::AUTHORIZATION)
        .map(HeaderValue::as_bytes);
    given.is_some_and(|value| !value.starts_with(STAND_IN_PREFIX.as_bytes()))
}
