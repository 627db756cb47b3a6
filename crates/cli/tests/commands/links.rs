//! `serve --link`.

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, StringArray};
use rustix::process::Signal;
use tabletide_client::{Client, Code, Definition, Storage, SubscribeOptions};
use tabletide_testing::{PATIENCE, wait_until};

use crate::shell::{Shell, TRADES};

#[test]
fn a_subscriber_follows_a_table_on_a_linked_server() {
    let east = Shell::serving(&["--alias", "east"]);
    east.write("start", "subscribe default /md/...\n");
    let start = east.path("start").display().to_string();
    let west = Shell::serving(&["--link", east.server.address(), "--command", &start]);
    wait_until("the link", || west.status()["links"][0]["connected"] == true);
    let mut following = west.listen("me", "md/t");
    east.feed("publish md/t", TRADES).ok();
    following.expect(TRADES);
    let link = &west.status()["links"][0];
    assert_eq!([&link["sent"]["routing_entries"], &link["received"]["rows"]], [1, 5]);
    let shown = west.run("status").ok().text();
    let line = shown.lines().find(|line| line.contains(east.server.address())).unwrap();
    let words: Vec<_> = line.split_whitespace().skip(1).collect();
    assert_eq!(words, ["east", "connected", "1", "0", "0", "0", "0", "5"]);
}

#[test]
fn a_server_that_hangs_holds_up_nobody_else() {
    let east = Shell::new();
    let west = Shell::serving(&["--link", east.server.address()]);
    wait_until("the link", || west.status()["links"][0]["connected"] == true);
    let [here, there] = [&east, &west].map(|at| Client::connect(at.server.address()).unwrap());
    let listen =
        |client: &Client, name| client.subscribe(name, SubscribeOptions::default()).unwrap();
    let texts = |text: &str| {
        RecordBatch::try_from_iter([("text", Arc::new(StringArray::from(vec![text])) as ArrayRef)])
    };
    let (big, small) = (texts(&"x".repeat(1 << 20)).unwrap(), texts("x").unwrap());
    let blink = Definition::parse("text string").unwrap().storage(Storage::Blink);
    here.create_table("blink", blink).unwrap();
    let (mut near, mut far) = (listen(&here, "m"), listen(&there, "m"));
    let mut cycles = listen(&there, "blink");

    west.server.signal(Signal::STOP);
    (0..100).for_each(|_| _ = here.publish("blink", &big).unwrap());
    west.server.signal(Signal::CONT);
    let mut gaps = 0;
    cycles.find(|next| match next {
        Ok(delivery) => delivery.offsets.get(0) == 99,
        Err(error) => {
            assert!(error.offsets().is_some(), "{error}");
            gaps += 1;
            false
        }
    });
    assert!(gaps > 0 && cycles.scanned() == 100);

    west.server.signal(Signal::STOP);
    for _ in 0..100 {
        here.send("m", &big, None).unwrap();
        // It too is told when the link goes, as messages could have come by it.
        assert!(near.poll(PATIENCE).or_else(|_| near.poll(PATIENCE)).unwrap().is_some());
    }
    assert_eq!(here.send("m", &small, None).unwrap(), 1, "the link has been given up");
    west.server.signal(Signal::CONT);
    assert_eq!(far.find_map(Result::err).unwrap().code(), Code::Gap);
    wait_until("the link", || here.send("m", &small, None).unwrap() == 2);
    assert!(far.any(|next| next.is_ok_and(|delivery| delivery.data.columns() == small.columns())));
}
