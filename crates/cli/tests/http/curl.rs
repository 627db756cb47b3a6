//! Requests, and what answers them.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use serde_json::Value as Json;
use tabletide_testing::PATIENCE;
use tempfile::NamedTempFile;

use crate::shell::Shell;

pub(crate) struct Reply {
    pub(crate) status: u16,
    /// In lower case.
    pub(crate) headers: String,
    pub(crate) body: Vec<u8>,
    /// Whether `curl` took it to be whole.
    pub(crate) is_whole: bool,
}

pub(crate) fn curl(url: &str, body: Option<&[u8]>, arguments: &[&str]) -> Reply {
    let [mut sent, headers] = [(); 2].map(|()| NamedTempFile::new().unwrap());
    let mut curl = Command::new("curl");
    curl.args(["--silent", "--noproxy", "*", "--max-time", &PATIENCE.as_secs().to_string()]);
    if let Some(body) = body {
        sent.write_all(body).unwrap();
        curl.arg("--data-binary").arg(format!("@{}", sent.path().display()));
    }
    curl.args(["--write-out", "%{stderr}%{http_code}", "--dump-header"]).arg(headers.path());
    let ended = curl.args(arguments).arg(url).output().expect("curl is installed");
    Reply {
        status: String::from_utf8(ended.stderr).unwrap().parse().unwrap(),
        headers: std::fs::read_to_string(headers).unwrap().to_lowercase(),
        body: ended.stdout,
        is_whole: ended.status.success(),
    }
}

impl Shell {
    pub(crate) fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.server.address())
    }

    pub(crate) fn get(&self, path: &str) -> Reply {
        curl(&self.url(path), None, &[])
    }

    pub(crate) fn post(&self, path: &str, body: impl AsRef<[u8]>) -> Reply {
        curl(&self.url(path), Some(body.as_ref()), &[])
    }
}

impl Reply {
    #[track_caller]
    pub(crate) fn text(&self) -> String {
        let text = String::from_utf8_lossy(&self.body);
        assert_eq!((self.status, self.is_whole), (200, true), "{text}");
        text.into()
    }

    #[track_caller]
    pub(crate) fn json(&self) -> Json {
        serde_json::from_str(&self.text()).unwrap()
    }

    /// It has this status, and its error has these words.
    #[track_caller]
    pub(crate) fn refused(&self, status: u16, words: &str) -> Json {
        let text = String::from_utf8_lossy(&self.body);
        assert_eq!(self.status, status, "{text}");
        let refusal: Json = serde_json::from_str(&text).unwrap();
        assert!(refusal["error"].as_str().unwrap().contains(words), "{text}");
        refusal
    }
}

/// Sends the start of a request, for a test that must choose when the rest goes.
pub(crate) fn begin(address: &str, start: &str) -> TcpStream {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(start.replace('\n', "\r\n").as_bytes()).unwrap();
    stream
}

/// The next status line and headers.
pub(crate) fn head(stream: &mut TcpStream) -> String {
    let (mut head, mut byte) = (String::new(), [0]);
    while !head.ends_with("\r\n\r\n") {
        stream.read_exact(&mut byte).unwrap();
        head.push(byte[0].into());
    }
    head
}
