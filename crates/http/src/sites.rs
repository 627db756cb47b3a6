//! Keeps pages of other sites from using the server through a visitor's browser.
//!
//! Such a page can send requests here, which carry its `Origin`. Or it can point its own name at
//! this address, and then its requests carry that name as their `Host`.

use std::net::IpAddr;

use axum::Extension;
use axum::extract::Request;
use axum::http::header::{self, HeaderMap, HeaderValue};
use axum::http::uri::Authority;
use axum::http::{Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use tabletide_model::{Result, ensure, error};

use crate::refusal::Refusal;
use crate::{Connected, Options};

/// The console runs only its own script, talks only to this server, and is in nobody's frame.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; \
    img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

pub(crate) async fn guard(
    Extension(connection): Connected,
    request: Request,
    next: Next,
) -> Response {
    let checked = check(&request, &connection.server.options());
    let (guest, mut response) = match (checked, connection.server.check_place()) {
        (Err(error), _) => (None, Refusal::from(error).into_response()),
        (Ok(guest), Err(full)) => (guest, Refusal::busy(full).into_response()),
        (Ok(guest @ Some(_)), _) if request.method() == Method::OPTIONS => (guest, preflight()),
        (Ok(guest), _) => (guest, next.run(request).await),
    };
    let headers = response.headers_mut();
    headers.extend(guest.map(|origin| (header::ACCESS_CONTROL_ALLOW_ORIGIN, origin)));
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        headers.insert(name, HeaderValue::from_static(value));
    }
    response
}

/// Returns the origin, if it is another site's and that is allowed.
fn check(request: &Request, options: &Options) -> Result<Option<HeaderValue>> {
    let headers = request.headers();
    let host = only(headers, "host")?.ok_or_else(|| error!(Invalid, "give a Host header"))?;
    check_host(host, options.hosts)?;
    let Some(origin) = only(headers, "origin")? else {
        // A script, an image or a frame names no origin. A link may open the console, and no more.
        let is_foreign =
            matches!(only(headers, "sec-fetch-site")?, Some("cross-site" | "same-site"));
        let is_link =
            request.uri().path() == "/" && only(headers, "sec-fetch-dest")? == Some("document");
        ensure!(!is_foreign || is_link, Denied, "a page of another site may not use this server");
        return Ok(None);
    };
    // A proxy in front may have taken the encryption off.
    let plain = origin.strip_prefix("http://").filter(|_| !options.is_tls);
    if origin.strip_prefix("https://").or(plain).is_some_and(|own| own.eq_ignore_ascii_case(host)) {
        return Ok(None);
    }
    let is_it = |allowed: &String| allowed.trim_end_matches('/').eq_ignore_ascii_case(origin);
    ensure!(
        options.origins.iter().any(is_it),
        Denied,
        "a page of {origin} may not use this server; to let it, add it to the server's --origins"
    );
    Ok(headers.get(header::ORIGIN).cloned())
}

/// No other site can be reached by this server's IP address, or as `localhost`.
fn check_host(host: &str, allowed: &[String]) -> Result<()> {
    let authority = host.parse::<Authority>().ok().filter(|_| !host.contains('@'));
    let authority = authority.ok_or_else(|| error!(Invalid, "{host:?} is not a host"))?;
    let name = authority.host();
    let is_it = |allowed: &str| [name, host].iter().any(|own| own.eq_ignore_ascii_case(allowed));
    ensure!(
        name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || is_it("localhost")
            || allowed.iter().any(|allowed| is_it(allowed)),
        Denied,
        "this server does not answer to the name {name}; use its IP address, or add the name to \
         the server's --hosts"
    );
    Ok(())
}

fn only<'a>(headers: &'a HeaderMap, name: &str) -> Result<Option<&'a str>> {
    ensure!(headers.get_all(name).iter().count() <= 1, Invalid, "give one {name} header");
    let text = headers.get(name).map(HeaderValue::to_str).transpose();
    text.map_err(|_| error!(Invalid, "the {name} header is not ASCII"))
}

fn preflight() -> Response {
    let allowed = [
        (header::ACCESS_CONTROL_ALLOW_METHODS, "GET, POST"),
        (header::ACCESS_CONTROL_ALLOW_HEADERS, "authorization, content-type, tabletide-project"),
    ];
    (StatusCode::NO_CONTENT, allowed).into_response()
}
