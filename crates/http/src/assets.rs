//! The console's files, which the build has put in the program.

use axum::http::{StatusCode, Uri, header};
use axum::response::{Html, IntoResponse, Response};
use rust_embed::Embed;

use crate::refusal::{Answer, not_found};

const MISSING: &str = "<!doctype html><title>Tabletide</title><h1>The console is missing</h1>\
    <p>Tabletide is running, but its console is built by npm, which was missing or failed when \
    this program was built. Install Node.js and npm, and build Tabletide again. In a checkout, first run \
    <code>cargo clean -p tabletide-http</code>.";

#[derive(Embed)]
#[folder = "$OUT_DIR/console/dist"]
struct Console;

pub(crate) fn page() -> Response {
    file("index.html")
        .unwrap_or_else(|| (StatusCode::NOT_IMPLEMENTED, Html(MISSING)).into_response())
}

pub(crate) async fn asset(uri: Uri) -> Answer {
    uri.path().strip_prefix('/').and_then(file).ok_or_else(|| not_found(uri.path()))
}

fn file(name: &str) -> Option<Response> {
    let kind = match name.rsplit_once('.')?.1 {
        "html" => "text/html; charset=utf-8",
        "js" => "text/javascript; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        "svg" => "image/svg+xml",
        _ => "text/plain; charset=utf-8",
    };
    Some(([(header::CONTENT_TYPE, kind)], Console::get(name)?.data).into_response())
}
