//! DolphinDB's own Rust SDK.

use std::collections::HashMap;

use dolphindb::client::{Client, ClientBuilder, TableWriter};
use dolphindb::stream_client::request::Request;
use dolphindb::stream_client::subscriber::{Subscriber, SubscriberBuilder};
use dolphindb::types::{PrimitiveType, StringVector};
use futures::StreamExt;
use tabletide_testing::PATIENCE;
use tokio::time::timeout;

use crate::rig::{Node, TRADES};

fn block_on(test: impl Future<Output = ()>) {
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build().unwrap();
    runtime.block_on(async { timeout(PATIENCE, test).await.unwrap() });
}

async fn connect(node: &Node) -> Client {
    let mut builder = ClientBuilder::new(node.address());
    builder.with_auth(("admin", "123456"));
    builder.connect().await.unwrap()
}

async fn subscribe(address: &str, tune: impl FnOnce(&mut Request) -> &mut Request) -> Subscriber {
    let mut request = Request::new("trades".into(), "rust".into());
    tune(&mut request);
    SubscriberBuilder::new().subscribe(address.to_owned(), request).await.unwrap()
}

/// The offsets of the next rows, each of which has its offset as its `qty`.
async fn offsets(subscriber: &mut Subscriber, count: usize) -> Vec<i64> {
    let mut offsets = Vec::new();
    for row in subscriber.take(count).collect::<Vec<_>>().await {
        let shown = row.msg().to_string();
        assert!(shown.contains(&format!(" {}]", row.offset())), "{shown} at {}", row.offset());
        offsets.push(row.offset());
    }
    offsets
}

fn subscribers(node: &Node) -> String {
    node.run("size(getStreamingStat().pubTables)")
}

#[test]
fn a_feed_handler_sets_up_its_table_and_writes() {
    let node = Node::new();
    block_on(async {
        let mut client = connect(&node).await;
        let set_up = r#"
            names = ["time", "month", "sym", "bids"]
            types = [TIMESTAMP, MONTH, SYMBOL, DOUBLE[]]
            if (!existsStreamTable("T")) {
                enableTableShareAndCachePurge(streamTable(1000:0, names, types), "T", 1000000)
            }"#;
        client.run_script(set_up).await.unwrap();
        let mut writer = TableWriter::new(client, "T", 2).await;
        for n in 0..3 {
            let (time, month) = (1_700_000_000_000i64 + n, 2024 * 12i32);
            let mut row: Vec<PrimitiveType> =
                vec![time.into(), month.into(), format!("S{n}").into(), vec![n as f64, 0.5].into()];
            writer.append_row(&mut row).await.unwrap();
        }
    });
    node.gives(&[(
        "(size(T), T.time[2], T.month[2], T.sym[2], T.bids[2])",
        "(3,2023.11.14T22:13:20.002,2024.01M,\"S2\",[2,0.5])",
    )]);
}

#[test]
fn every_type_of_the_sdk_makes_the_round_trip() {
    let node = Node::new();
    let values = [
        "true",
        "'a'",
        "1h",
        "1",
        "1l",
        "1.5f",
        "1.5",
        "2024.02.29",
        "2024.02M",
        "13:30:10.008",
        "13:30m",
        "13:30:10",
        "2024.02.29T13:30:10",
        "2024.02.29T13",
        "2024.02.29T13:30:10.008",
        "13:30:10.008007006",
        "2024.02.29T13:30:10.008007006",
        "`text",
        "symbol(`A)",
        "blob(`b)",
        "decimal32(1.5, 2)",
        "decimal64(1.5, 3)",
        "decimal128(1.5, 4)",
    ];
    block_on(async {
        let mut client = connect(&node).await;
        for (nth, value) in values.iter().enumerate() {
            let script = format!("share streamTable([{value}, NULL] as v) as t{nth}; t{nth}");
            let table = client.run_script(&script).await.unwrap().unwrap();
            client.upload(&HashMap::from([("back".into(), table)])).await.unwrap();
            client.run_script(&format!("t{nth}.append!(back)")).await.unwrap();
            node.gives(&[(&format!("sum(t{nth}.v == take([{value}, NULL], 4))"), "4")]);
        }
    });
}

#[test]
fn subscribing_and_unsubscribing() {
    let node = Node::new();
    node.run(TRADES);
    block_on(async {
        let mut subscriber = subscribe(node.address(), |request| request.with_offset(2)).await;
        node.run("insert into trades values(`D`E, 4 5)");
        assert_eq!(offsets(&mut subscriber, 3).await, [2, 3, 4]);
        let topic = subscriber.next().await.unwrap().topic().clone();
        assert_eq!(topic.trim_end_matches('\0'), format!("{}:node1/trades/rust", node.address()));
        drop(subscriber);
        assert_eq!(subscribers(&node), "0");
    });
}

#[test]
fn a_filtered_subscriber_can_go_on_after_any_row() {
    let node = Node::new();
    node.run(&format!("{TRADES}; insert into trades values(`B`A`B`C, 4..7)"));
    block_on(async {
        let (mut next, mut seen) = (0, Vec::<i64>::new());
        for count in [1, 1, 3] {
            let chosen = StringVector::from_iter(["A", "C"].map(|sym| String::from(sym).into()));
            let mut subscriber = subscribe(node.address(), |request| {
                request.with_offset(next).with_filter(chosen.into())
            })
            .await;
            seen.extend(offsets(&mut subscriber, count).await);
            next = seen[seen.len() - 1] + 1;
        }
        assert_eq!(seen, [0, 2, 3, 5, 7]);
    });
}
