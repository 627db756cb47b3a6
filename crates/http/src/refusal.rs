//! Errors as HTTP clients get them.

use std::error::Error as _;
use std::iter::successors;

use axum::Extension;
use axum::extract::Request;
use axum::extract::rejection::{JsonRejection, PathRejection, QueryRejection, StringRejection};
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use serde_json::{Value as Json, json};
use tabletide_model::{Code, Endpoint, Error, Outcome, error};

use crate::{Connected, console};

/// Why a request has failed.
pub(crate) struct Refusal(StatusCode, Error);

pub(crate) type Answer = Result<Response, Refusal>;

impl Refusal {
    /// For a limit that the same request may well be within later.
    pub(crate) fn busy(error: Error) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, error)
    }

    pub(crate) fn of_login(error: Error) -> Self {
        let is_limited = error.code() == Code::Limit;
        if is_limited { Self(StatusCode::TOO_MANY_REQUESTS, error) } else { error.into() }
    }

    pub(crate) fn of_body(error: Error) -> Self {
        let has_stalled = error.code() == Code::Timeout;
        if has_stalled { Self(StatusCode::REQUEST_TIMEOUT, error) } else { error.into() }
    }

    /// For a publish, unless it already says what became of the rows.
    pub(crate) fn not_written(Self(status, error): Self) -> Self {
        let outcome = error.outcome().unwrap_or(Outcome::NotWritten);
        Self(status, error.with_outcome(outcome))
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let status = match error.code() {
            Code::Invalid | Code::Schema | Code::Value | Code::Protocol => StatusCode::BAD_REQUEST,
            Code::Sql => StatusCode::BAD_REQUEST,
            Code::Unauthenticated => StatusCode::UNAUTHORIZED,
            Code::Denied => StatusCode::FORBIDDEN,
            Code::NoSuchTable => StatusCode::NOT_FOUND,
            Code::Limit => StatusCode::PAYLOAD_TOO_LARGE,
            Code::Io | Code::Damaged => StatusCode::INTERNAL_SERVER_ERROR,
            Code::Unavailable | Code::NotLeader => StatusCode::SERVICE_UNAVAILABLE,
            Code::Timeout => StatusCode::GATEWAY_TIMEOUT,
            Code::DiskFull => StatusCode::INSUFFICIENT_STORAGE,
            _ => StatusCode::CONFLICT,
        };
        Self(status, error)
    }
}

macro_rules! rejections {
    ($($rejection:ty),*) => {$(
        impl From<$rejection> for Refusal {
            fn from(rejection: $rejection) -> Self {
                let mut causes = successors(rejection.source(), |&cause| cause.source());
                if let Some(own) = causes.find_map(|cause| cause.downcast_ref::<Error>()) {
                    return Self::of_body(own.clone());
                }
                let is_large = rejection.status() == StatusCode::PAYLOAD_TOO_LARGE;
                let code = if is_large { Code::Limit } else { Code::Invalid };
                Self(rejection.status(), Error::new(code, rejection.body_text()))
            }
        }
    )*};
}

rejections!(JsonRejection, PathRejection, QueryRejection, StringRejection);

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let Self(status, error) = self;
        let mut body = json!({ "error": error.message(), "code": error.code().name() });
        if let Some(outcome) = error.outcome() {
            let is_known = outcome == Outcome::NotWritten;
            body["outcome"] = if is_known { "not_written" } else { "unknown" }.into();
        }
        if let Some(leader) = error.leader() {
            body["leader"] = leader.to_string().into();
        }
        // Rows that may be stored must not be sent again unasked.
        let leader = error.leader().filter(|_| error.outcome() != Some(Outcome::Unknown));
        (status, leader.cloned().map(Extension), answer(&body)).into_response()
    }
}

/// JSON on a line of its own, so that it reads well in a terminal.
pub(crate) fn answer(body: &Json) -> Response {
    ([(header::CONTENT_TYPE, "application/json")], format!("{body}\n")).into_response()
}

pub(crate) fn not_found(path: &str) -> Refusal {
    let known = "/, /api/tables/NAME, /api/sql, /api/status, /metrics and /healthz";
    Refusal(StatusCode::NOT_FOUND, error!(Invalid, "there is nothing at {path}; there are {known}"))
}

pub(crate) async fn wrong_method(method: Method) -> Refusal {
    let error =
        error!(Invalid, "{method} is not taken here; POST rows and queries, and GET the rest");
    Refusal(StatusCode::METHOD_NOT_ALLOWED, error)
}

/// Tells a client that has been refused how to try again: with a password, or at the leader. The
/// console is told neither, or the browser would act on it.
pub(crate) async fn advise(
    Extension(connection): Connected,
    request: Request,
    next: Next,
) -> Response {
    let path = request.uri().path_and_query().map(ToString::to_string).unwrap_or_default();
    let shown = request.headers().get(header::AUTHORIZATION);
    let has_token = shown.is_some_and(|shown| shown.as_bytes().starts_with(b"Bearer "));
    let (is_console, mut response) = (path.starts_with(console::PATH), next.run(request).await);
    if response.status() == StatusCode::UNAUTHORIZED {
        let wanted = if is_console || has_token { "Bearer" } else { "Basic realm=\"Tabletide\"" };
        response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static(wanted));
    }
    let scheme = if connection.server.options().is_tls { "https" } else { "http" };
    if let Some(leader) = response.extensions().get::<Endpoint>().filter(|_| !is_console)
        && let Ok(location) = HeaderValue::try_from(format!("{scheme}://{leader}{path}"))
    {
        *response.status_mut() = StatusCode::TEMPORARY_REDIRECT;
        response.headers_mut().insert(header::LOCATION, location);
    }
    response
}
