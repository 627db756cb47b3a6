//! How servers find each other.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use tabletide_client::{Code, Options};
use tabletide_server::{Config, Server};
use tabletide_testing::wait_until;
use tabletide_wire::{Card, Message, Outbox, Peering};

use super::net::*;
use crate::rig::*;

#[test]
fn one_link_is_enough_to_join_all() {
    let net = Net::new(4);
    let clients: [_; 4] = net.clients();
    let mut all = clients.each_ref().map(|client| listen(client, "a"));
    for (id, client) in (0..).zip(&clients) {
        assert_eq!(send(client, "a", id..id + 1), 4);
    }
    for (nth, subscription) in all.iter_mut().enumerate() {
        let mut got = drained(&clients.each_ref(), subscription);
        got.sort();
        assert_eq!((got, net.links(nth).len()), (span(0..4), 3));
    }
}

#[test]
fn servers_may_all_be_given_the_same_list() {
    let mut net = Net::idle(3);
    (0..3).for_each(|nth| net.start(nth, &[0, 1, 2, 2]));
    for id in 0..8 {
        // Both ends of each link dial as soon as it is mended.
        net.split();
        net.mend();
        let [a, b, _] = net.clients();
        let mut subscription = listen(&b, "a");
        send(&a, "a", id..id + 1);
        assert_eq!(drained(&[&a], &mut subscription), [id]);
    }
    wait_until("each to know itself", || (0..3).all(|nth| net.links(nth).len() == 2));
}

#[test]
fn a_server_that_restarts_is_linked_again() {
    let mut net = Net::idle(4);
    (0..3).for_each(|nth| net.start(nth, &[0]));
    net.wait_for_mesh();
    let mut subscription = listen(&net.client(1), "a");
    // At the same address, where it needs no link of its own.
    net.start(0, &[]);
    net.wait_for_mesh();
    told(&mut subscription, "the link to node1 was lost");
    assert_eq!((net.links(1).len(), send(&net.client(0), "a", 0..1)), (2, 1));
    expect(&mut subscription, 0..1);
    // At another.
    net.stop(2);
    net.start(3, &[0]);
    net.wait_for_mesh();
    told(&mut subscription, "was lost");
    send(&net.client(3), "a", 1..2);
    expect(&mut subscription, 1..2);
    let down: Vec<_> = net.links(1).into_iter().filter(|link| !link.connected).collect();
    assert!(down.len() == 1 && down[0].trouble.is_some(), "{down:?}");
    assert_eq!(down[0].address, net.proxies[2].address());
}

#[test]
fn a_server_without_a_port_links_both_ways() {
    let net = Net::new(2);
    let links = vec![net.proxies[0].address().parse().unwrap()];
    let embedded = Server::open(Config { links, ..Config::default() }).unwrap();
    let (inner, outer) = (embedded.client(Options::default()).unwrap(), net.client(1));
    wait_until("both", || {
        inner.status().unwrap().links.iter().filter(|l| l.connected).count() == 2
    });
    let [mut here, mut there] = [listen(&inner, "in"), listen(&outer, "out")];
    assert_eq!([send(&outer, "in", 0..3), send(&inner, "out", 3..5)], [3, 2]);
    expect(&mut here, 0..3);
    expect(&mut there, 3..5);
}

#[test]
fn only_loopback_addresses_are_dialled() {
    // 0.0.0.0 is not loopback, though dialling it would reach this very listener.
    let [forbidden, allowed] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let elsewhere = format!("0.0.0.0:{}", forbidden.local_addr().unwrap().port());
    let links = vec![elsewhere.parse().unwrap()];
    refused(Server::open(Config { links, ..Config::default() }), Code::Denied, "not a loopback");
    let advertise = elsewhere.parse().ok();
    refused(
        Server::open(Config { advertise, ..Config::default() }),
        Code::Denied,
        "not a loopback",
    );

    let rig = Rig::new();
    let card = |run, address| Card { run, alias: "other".into(), address };
    let named = vec![card(1, elsewhere.parse().ok()), card(2, allowed.local_addr().ok())];
    let (mut outbox, mut peer) = (Outbox::dialling(), TcpStream::connect(&rig.address).unwrap());
    for peering in [Peering::Hello(card(0, None)), Peering::Accept, Peering::Servers(named)] {
        outbox.push(&Message::Peer(peering.into()));
    }
    outbox.slices().iter().for_each(|bytes| peer.write_all(bytes).unwrap());
    allowed.accept().unwrap().0.read_exact(&mut [0; 8]).unwrap();
    forbidden.set_nonblocking(true).unwrap();
    assert!(forbidden.accept().is_err());
    assert!(rig.client.status().unwrap().links.iter().all(|link| link.address != elsewhere));
    drop(rig);
}

#[test]
fn copies_of_one_data_folder_are_not_mixed() {
    let mut net = Net::idle(2);
    net.start(0, &[]);
    net.client(0).create_table("t", numbers()).unwrap();
    net.stop(0);
    for file in std::fs::read_dir(net.folder(0)).unwrap().flatten() {
        std::fs::copy(file.path(), net.folder(1).join(file.file_name())).unwrap();
    }
    let net = net.chained();
    let _subscription = listen(&net.client(1), "*");
    wait_until("the reason", || {
        net.links(1)[0].trouble.as_ref().is_some_and(|why| why.contains("copies of each other"))
    });
}
