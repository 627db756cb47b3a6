//! The native protocol under TLS, and where a server will listen.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};

use tabletide_client::{Client, Code, Definition, Options, Storage, Tls, TlsMode};
use tabletide_server::{Config, Plain, Server};

use crate::rig::*;
use crate::site::*;

fn secured(plain: Plain) -> (Site, Certificate) {
    let certificate = Certificate::new();
    let site = Site::with(&[("ann", "admin")], |config| {
        certificate.serve(config);
        config.access.plain = plain;
    });
    (site.filled(&["t"]), certificate)
}

fn options(tls: Tls) -> Options {
    Options { credentials: credentials("ann"), tls, ..Options::default() }
}

#[test]
fn rows_of_every_size_pass_whole_even_to_a_late_reader() {
    let (site, certificate) = secured(Plain::Nowhere);
    let client = site.connect(options(certificate.trust())).unwrap();
    let definition = Definition::parse("text string").unwrap().storage(Storage::Memory);
    client.create_table("big", definition).unwrap();
    let mut random = fastrand::Rng::with_seed(7);
    // Around a record, a read and a write; and more than the sockets hold.
    let sizes = (0..200).map(|nth| (1 << (nth % 19)) + random.usize(..64)).chain([12 << 20, 1]);
    let rows: Vec<_> =
        (0..).zip(sizes).map(|(nth, size)| format!("{nth:03} ").repeat(size / 4 + 1)).collect();
    let mut subscription = client.subscribe("big", earliest().action("a")).unwrap();
    let writer = client.writer("big").unwrap();
    rows.iter().for_each(|row| writer.write_row(&[row.as_str().into()]).unwrap());
    writer.flush().unwrap();
    assert!(gather(&mut subscription, rows.len(), |delivery| lines(&delivery.data)) == rows);
    subscription.close().unwrap();
    assert!(query(&client, "select text from big").unwrap().concat().len() == rows.concat().len());

    let (mut listener, sender) =
        (client.subscribe("m", Default::default()).unwrap(), client.sender().unwrap());
    rows.iter().for_each(|row| sender.send("m", &batch([("text", texts([row]))]), None).unwrap());
    sender.flush().unwrap();
    assert!(gather(&mut listener, rows.len(), |delivery| lines(&delivery.data)) == rows);
}

/// What a client sends, as seen between it and the server.
fn overheard(site: &Site, tls: Tls) -> String {
    let relay = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = relay.local_addr().unwrap().to_string();
    let (mut heard, mut bytes) = (Vec::new(), [0; 4096]);
    std::thread::scope(|scope| {
        scope.spawn(|| Client::connect_with(&address, options(tls)).unwrap().table("t").unwrap());
        let (mut near, mut far) =
            (relay.accept().unwrap().0, TcpStream::connect(&site.address).unwrap());
        let (mut from, mut to) = (far.try_clone().unwrap(), near.try_clone().unwrap());
        scope.spawn(move || io::copy(&mut from, &mut to));
        while let Ok(count @ 1..) = near.read(&mut bytes) {
            heard.extend(&bytes[..count]);
            far.write_all(&bytes[..count]).unwrap();
        }
        far.shutdown(Shutdown::Both).unwrap();
    });
    String::from_utf8_lossy(&heard).into()
}

#[test]
fn the_password_is_hidden_and_loopback_may_do_without() {
    let (site, certificate) = secured(Plain::Loopback);
    assert!(overheard(&site, Tls::default()).contains(&password("ann")));
    assert!(!overheard(&site, certificate.trust()).contains(&password("ann")));
}

#[test]
fn a_client_trusts_only_the_right_certificate() {
    let (site, certificate) = secured(Plain::Nowhere);
    refused(site.connect(options(Certificate::new().trust())), Code::Denied, "authority");
    let other = Tls { server_name: Some("other.test".into()), ..certificate.trust() };
    refused(site.connect(options(other)), Code::Denied, "other.test");
    let off = Tls { mode: TlsMode::Off, ..certificate.trust() };
    refused(site.connect(options(off)), Code::Denied, "takes only TLS");
    let plain = Site::new(&[("ann", "admin")]);
    refused(plain.connect(options(certificate.trust())), Code::Denied, "given a certificate");
}

#[test]
fn an_unsubscribe_and_a_revocation_reach_a_subscriber() {
    let (mut site, certificate) = secured(Plain::Nowhere);
    let client = site.connect(options(certificate.trust())).unwrap();
    let [mut first, mut second] =
        ["a", "b"].map(|action| client.subscribe("t", earliest().action(action)).unwrap());
    client.unsubscribe("t", Some("a"), true).unwrap();
    assert!(first.next().is_none());
    expect(&mut second, 0..2);
    site.set_rules("ann", "");
    refused(second.next().unwrap(), Code::Denied, "subscribe right");
}

/// Each is refused before any socket is made.
#[test]
fn listening_beyond_loopback_needs_users_and_tls() {
    let (certificate, mut config) = (Certificate::new(), Config::default());
    certificate.serve(&mut config);
    config.access.plain = Plain::Anywhere;
    refused(Server::open(config).unwrap().listen("0.0.0.0:0"), Code::Denied, "there are no users");
    let site = Site::new(&[("ann", "admin")]);
    for address in ["0.0.0.0:0", "[::]:0"] {
        refused(site.server.listen(address), Code::Denied, "needs TLS");
    }
}
