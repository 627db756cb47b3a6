//! A page of another site cannot use the server.

use crate::curl::{begin, curl, head};
use crate::shell::{Shell, TRADES};

const DESK: &str = "https://desk.example";
const PATHS: [&str; 6] = ["/", "/main.js", "/healthz", "/metrics", "/api/status", "/api/tables/t"];

#[test]
fn another_host_or_origin_is_refused_everywhere() {
    let shell = Shell::serving(&["--hosts", "tide.example", "--origins", DESK]);
    let own_host_elsewhere = "Origin: http://127.0.0.1:1";
    for (headers, words) in [
        (&["Host: other.example"][..], "--hosts"),
        (&["Host: other.example:8848", "Origin: http://other.example:8848"], "--hosts"),
        (&["Host: 127.0.0.1.other.example"], "--hosts"),
        (&["Host: localhost.other.example"], "--hosts"),
        (&["Host: tide.example.other.example"], "--hosts"),
        (&["Origin: http://other.example"], "--origins"),
        (&["Origin: null"], "--origins"),
        (&[own_host_elsewhere], "--origins"),
        (&["Origin: http://desk.example"], "--origins"),
        (&["Origin: https://desk.example.other.example"], "--origins"),
        (&["Sec-Fetch-Site: cross-site", "Sec-Fetch-Dest: script"], "another site"),
        (&["Sec-Fetch-Site: same-site", "Sec-Fetch-Dest: iframe"], "another site"),
    ] {
        let arguments = Vec::from_iter(headers.iter().flat_map(|header| ["-H", header]));
        let reads = PATHS.map(|path| (path, None));
        let writes = [("/api/tables/t", TRADES), ("/api/sql", "select 1")];
        for (path, body) in reads.into_iter().chain(writes.map(|(p, b)| (p, Some(b.as_bytes())))) {
            let reply = curl(&shell.url(path), body, &arguments);
            reply.refused(403, words);
            assert!(!reply.headers.contains("access-control"), "{}", reply.headers);
        }
    }
    curl(&shell.url("/healthz"), None, &["-H", "Host:"]).refused(400, "Host");
    assert_eq!(shell.get("/api/tables").text(), "[]\n");
}

#[test]
fn its_own_names_and_allowed_ones_are_taken() {
    let shell = Shell::serving(&["--hosts", "tide.example", "--origins", DESK]);
    for host in ["localhost:9000", "[::1]:8848", "127.0.0.1", "TIDE.example:443"] {
        let headers = [format!("Host: {host}"), format!("Origin: http://{host}")];
        let arguments = ["-H", &headers[0], "-H", &headers[1]];
        curl(&shell.url("/api/tables/t"), Some(TRADES.as_bytes()), &arguments).json();
    }
    let origin = format!("Origin: {DESK}");
    for (method, status) in [("OPTIONS", 204), ("GET", 200)] {
        let reply = curl(&shell.url("/api/status"), None, &["-X", method, "-H", &origin]);
        assert_eq!(reply.status, status);
        assert!(reply.headers.contains(&format!("access-control-allow-origin: {DESK}\r")));
    }
}

#[test]
fn a_websocket_is_checked_before_it_opens() {
    let shell = Shell::serving(&["--origins", DESK]);
    let open = |headers: &str| {
        let request = format!(
            "GET / HTTP/1.1\n{headers}\nConnection: Upgrade\nUpgrade: websocket\n\
             Sec-WebSocket-Version: 13\nSec-WebSocket-Key: dGFibGV0aWRlIHRlc3RzIQ==\n\
             Sec-WebSocket-Protocol: streaming\n\n"
        );
        head(&mut begin(shell.server.address(), &request))
    };
    for headers in ["Host: localhost", &format!("Host: localhost\nOrigin: {DESK}")] {
        let head = open(headers);
        assert!(head.starts_with("HTTP/1.1 101") && head.contains("protocol: streaming"), "{head}");
    }
    for headers in ["Host: other.example", "Host: localhost\nOrigin: http://other.example"] {
        assert!(open(headers).starts_with("HTTP/1.1 403"), "{headers}");
    }
}
