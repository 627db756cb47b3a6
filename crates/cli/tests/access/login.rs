//! Passwords, and the users file.

use std::io::{Read, Write};
use std::net::TcpStream;

use tabletide_client::{Client, Code, Credentials, Options, Result};
use tabletide_testing::wait_until;
use tabletide_wire::PREAMBLE;

use crate::rig::*;
use crate::site::*;

fn log_in(site: &Site, name: &str, password: &str) -> Result<Client> {
    site.connect(Options {
        credentials: Some(Credentials::new(name, password)),
        ..Options::default()
    })
}

#[test]
fn a_server_with_users_needs_the_right_password() {
    let site = Site::new(&[("ann", "admin")]).filled(&["t"]);
    let stranger = site.connect(Options::default()).unwrap();
    refused(stranger.tables(), Code::Unauthenticated, "give a name and a password");
    refused(stranger.subscribe("t", earliest()), Code::Unauthenticated, "has users");
    refused(stranger.publish("t", &numbered(0..1)), Code::Unauthenticated, "has users");
    refused(query(&stranger, "select 1"), Code::Unauthenticated, "has users");
    assert_eq!(names(&site.client("ann")), ["/t"]);
    // The right one is remembered by now, which must let no other through.
    let wrong = refused(log_in(&site, "ann", "ann's secret "), Code::Unauthenticated, "wrong");
    assert_eq!(log_in(&site, "nobody", &password("ann")).err(), Some(wrong));
    assert!(!format!("{:?}", site.client("ann").options()).contains("secret"));
}

#[test]
fn a_server_without_users_takes_any_login() {
    let rig = Rig::filled(1);
    let options = Options { credentials: credentials("ann"), ..Options::default() };
    assert_eq!(names(&Client::connect_with(&rig.address, options).unwrap()), ["/t"]);
}

#[test]
fn wrong_passwords_are_limited_and_lock_nobody_else_out() {
    let site = Site::new(&[("ann", "admin"), ("bob", "admin")]);
    let connected = site.client("ann");
    let codes: Vec<_> = std::thread::scope(|scope| {
        let guess = |nth: u32| log_in(&site, "ann", &nth.to_string()).err().unwrap().code();
        let guesses: Vec<_> = (0..12).map(|nth| scope.spawn(move || guess(nth))).collect();
        guesses.into_iter().map(|guess| guess.join().unwrap()).collect()
    });
    let count = |wanted| codes.iter().filter(|&&code| code == wanted).count();
    assert_eq!((count(Code::Unauthenticated), count(Code::Limit)), (5, 7));
    refused(log_in(&site, "ann", &password("ann")), Code::Limit, "try again in");
    connected.tables().unwrap();
    site.client("bob").tables().unwrap();
    wait_until("the limit to pass", || log_in(&site, "ann", &password("ann")).is_ok());
}

#[test]
fn many_right_passwords_at_once_are_not_limited() {
    let site = Site::new(&[("ann", "admin")]);
    std::thread::scope(|scope| {
        (0..60).for_each(|_| drop(scope.spawn(|| site.client("ann").tables().unwrap())));
    });
}

#[test]
fn a_stranger_cannot_have_the_server_wait_for_a_large_frame() {
    let site = Site::new(&[("ann", "admin")]);
    let mut socket = TcpStream::connect(&site.address).unwrap();
    let lengths = [8_u32, 1 << 20].map(u32::to_le_bytes).concat();
    socket.write_all(&[&PREAMBLE[..], &lengths, &[0; 8]].concat()).unwrap();
    let mut answer = Vec::new();
    socket.read_to_end(&mut answer).unwrap();
    assert!(String::from_utf8_lossy(&answer).contains("over the limit of 16384"));
}

#[test]
fn a_new_user_can_log_in_at_once() {
    let mut site = Site::new(&[]).filled(&["t"]);
    site.set_rules("ann", "subscribe");
    assert_eq!(names(&site.client("ann")), ["/t"]);
}

#[test]
fn a_new_password_ends_what_the_old_one_began() {
    let mut site = Site::new(&[("ann", "admin")]).filled(&["t"]);
    let ann = site.client("ann");
    let mut live = ["t", "..."].map(|name| ann.subscribe(name, Default::default()).unwrap());
    site.set_password("ann", "another");
    for subscription in &mut live {
        let why = subscription.next().unwrap().unwrap_err();
        assert_eq!(why.code(), Code::Unauthenticated, "{why}");
    }
    refused(ann.tables(), Code::Unauthenticated, "password");
    assert_eq!(names(&log_in(&site, "ann", "another").unwrap()), ["/t"]);
}

#[test]
fn a_faulty_users_file_changes_nothing() {
    let site = Site::new(&[("ann", "subscribe /a")]).filled(&["a", "b"]);
    site.write_users("[ann]\nallow = [\"admin\"");
    // A password that is not remembered has the server look at the file first.
    assert_eq!(names(&site.client("ann")), ["/a"]);
    refused(site.connect(Options::default()).unwrap().tables(), Code::Unauthenticated, "has users");
}
