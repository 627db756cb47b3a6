//! Logins, rights and TLS.

use serde_json::json;
use tabletide_client::Options;
use tabletide_server::Plain;
use tabletide_testing::wait_until;

use crate::curl::{Reply, curl};
use crate::metrics::value;
use crate::rig::{numbered, numbers};
use crate::site::{Certificate, Site, password};

const USERS: [(&str, &str); 3] =
    [("ann", "admin"), ("bob", "subscribe default:/open/..."), ("eve", "publish /open/t")];

fn ask(site: &Site, user: &str, path: &str, body: Option<&str>) -> Reply {
    let (url, login) =
        (format!("http://{}{path}", site.address), format!("{user}:{}", password(user)));
    let kind = if path.contains("console") { "application/json" } else { "text/plain" };
    curl(&url, body.map(str::as_bytes), &["-u", &login, "-H", &format!("content-type: {kind}")])
}

#[test]
fn only_health_and_the_page_need_no_login() {
    let site = Site::new(&USERS).filled(&["open/t"]);
    let url = |path| format!("http://{}{path}", site.address);
    assert_eq!(curl(&url("/healthz"), None, &[]).text(), "ok\n");
    let reads =
        ["/metrics", "/api/status", "/api/tables", "/api/tables/open/t", "/api/console/overview"];
    let writes = [
        "/api/tables/open/t",
        "/api/sql",
        "/api/console/login",
        "/api/console/rows",
        "/api/console/points",
        "/api/console/sql",
    ];
    for (path, body) in
        reads.map(|p| (p, None)).into_iter().chain(writes.map(|p| (p, Some(&b"{}"[..]))))
    {
        let reply = curl(&url(path), body, &[]);
        reply.refused(401, "password");
        assert_eq!(reply.headers.contains("www-authenticate: basic"), !path.contains("console"));
        curl(&url(path), body, &["-H", "authorization: Bearer YW5u.AAAA"]).refused(401, "token");
    }
    let login = format!("ann:{}", password("ann"));
    let foreign = ["-u", &login, "-H", "Origin: http://other.example"];
    curl(&url("/api/status"), None, &foreign).refused(403, "--origins");
    curl(&url("/api/status"), None, &["-u", "ann:guess"]).refused(401, "wrong");
    wait_until("a limit", || curl(&url("/api/status"), None, &["-u", "ann:guess"]).status == 429);
}

#[test]
fn a_user_is_shown_and_allowed_only_what_the_rules_say() {
    let site = Site::new(&USERS).filled(&["open/t", "secret/t"]);
    site.owner.sql(r#"create view "open/v" as select * from "secret/t""#).unwrap();
    let other = site.server.client(Options { project: "secret".into(), ..Options::default() });
    other.unwrap().create_table("open/t", numbers()).unwrap();
    site.owner.send("/secret/jobs", &numbered(0..1), None).unwrap();
    for path in ["/metrics", "/api/status", "/api/tables", "/api/console/overview"] {
        let [all, some] = ["ann", "bob"].map(|user| ask(&site, user, path, None).text());
        assert!(all.contains("secret") && all.contains("open/v"), "{all}");
        assert!(
            some.contains("open/t") && !some.contains("secret") && !some.contains("open/v"),
            "{some}"
        );
    }
    let [all, some] = ["ann", "bob"].map(|user| ask(&site, user, "/metrics", None).text());
    assert!(all.contains(r#"project="secret""#) && all.contains("/secret/jobs"), "{all}");
    assert!(value(&all, "sync_seconds_count").is_some() && !some.contains("sync_seconds"));

    for (user, table) in [("bob", "secret/t"), ("bob", "open/v"), ("eve", "open/t")] {
        let wanted = json!({ "table": table, "y": "n", "keys": [], "width": 1 }).to_string();
        let query = format!(r#"select * from "{table}""#);
        for (path, body) in [
            ("console/rows", &wanted),
            ("console/points", &wanted),
            ("console/sql", &query),
            ("sql", &query),
        ] {
            ask(&site, user, &format!("/api/{path}"), Some(body)).refused(403, "subscribe");
        }
    }
    let rows = ask(&site, "bob", "/api/sql", Some(r#"select * from "open/t""#)).text();
    ask(&site, "bob", "/api/tables/open/t", Some(&rows)).refused(403, "publish");
    assert_eq!(
        ask(&site, "eve", "/api/tables/open/t", Some(&rows)).json()["offsets"],
        json!([2, 4])
    );
    site.owner.drop_table("open/t").unwrap();
    ask(&site, "eve", "/api/tables/open/t", Some(&rows)).refused(403, "create");
}

#[test]
fn a_connection_does_not_lend_one_requests_login_to_the_next() {
    let site = Site::new(&USERS);
    let (url, login) =
        (format!("http://{}/api/tables", site.address), format!("ann:{}", password("ann")));
    let first =
        ["-u", &login, &url, "--next", "--silent", "--noproxy", "*", "-w", " %{num_connects}"];
    let both = String::from_utf8(curl(&url, None, &first).body).unwrap();
    assert!(
        both.starts_with("[]\n") && both.contains("unauthenticated") && both.ends_with(" 0"),
        "{both}"
    );
}

#[test]
fn it_speaks_tls_and_refuses_to_do_without_if_told_to() {
    let certificate = Certificate::new();
    let site = Site::with(&USERS, |config| {
        certificate.serve(config);
        config.access.plain = Plain::Nowhere;
    });
    let (ca, login) = (certificate.trust().ca.unwrap(), format!("ann:{}", password("ann")));
    let [plain, secure] = ["http", "https"].map(|scheme| format!("{scheme}://{}", site.address));
    let publish = |origin: &str| {
        let arguments =
            ["--cacert", ca.to_str().unwrap(), "-u", &login, "-H", &format!("Origin: {origin}")];
        curl(&format!("{secure}/api/tables/t"), Some(b"n\n1\n"), &arguments)
    };
    assert_eq!(publish(&secure).json()["rows"], 1);
    publish(&plain).refused(403, "--origins");
    ask(&site, "ann", "/api/status", None).refused(403, "TLS");
}
