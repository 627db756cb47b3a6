//! Seeded nonsense for the codec and the script reader. The server runs in this process, so that a
//! panic on any of its threads is seen. No script has a function that dials or waits.

use std::net::Shutdown;
use std::sync::Once;

use fastrand::Rng;
use parking_lot::Mutex;
use tabletide_server::{Config, Server};

use crate::rig::{Wire, object, request};

const VALUES: [&str; 44] = [
    "NULL",
    "0",
    "-1",
    "3",
    "1.5",
    "true",
    "'a'",
    "`n",
    "`sym",
    "\"\"",
    "\"é\"",
    "00i",
    "9223372036854775807",
    "1 2 3",
    "1.5 NULL",
    "`A`B",
    "[]",
    "take(1, 0)",
    "(1, `a)",
    "[1 2, 3 4]",
    "0:2",
    "1:NULL",
    "`a:`b",
    "2024.02.29",
    "2024.02M",
    "13:30m",
    "now()",
    "INT",
    "VOID",
    "ANY",
    "DOUBLE[]",
    "DECIMAL32(2)",
    "[INT, SYMBOL]",
    "decimal64(1.5, 2)",
    "point(1, 2)",
    "uuid(\"\")",
    "blob(`b)",
    "1s",
    "own",
    "shared",
    "own.bids",
    "dict(`n`sym, (1, `A))",
    "table(NULL as v)",
    "abs",
];
const FUNCTIONS: &str = "add sub mul div ratio mod eq lt and or not neg abs in isNull seq pair take rand array join \
    dict keys values at split count sum avg min max first last size typestr schema columnNames table streamTable \
    keyedStreamTable tableInsert append! cast bool char int long float double string symbol blob uuid ipaddr date \
    month time minute datehour timestamp decimal32 decimal128 complex duration print rpc invoke defined funcByName \
    getStreamingStat getPersistenceMeta getTopicProcessedOffset setStreamTableFilterColumn";
const WORDS: &str = "( ) [ ] { } , ; . .. : = == < - * ! $ -> <- as in for if else try catch select exec from where \
    group order by limit top share insert into values like between n sym x \n \" ' ` /* 1e 00 2024.0";
const SET_UP: &str = "own = table(1 2 as n, symbol(`A`B) as sym, [1.5 2, [3.0]] as bids)";

static PANICS: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// Sends what each round makes on a connection of its own. `FUZZ_SEED` and `FUZZ_ROUNDS` go further.
fn fuzz(mut make: impl FnMut(&mut Rng, &str) -> Vec<u8>) {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            let is_servers = matches!(std::thread::current().name(), Some("server" | "query"));
            PANICS.lock().extend(is_servers.then(|| panic.to_string()));
            usual(panic);
        }));
    });
    let number = |name, usual| std::env::var(name).map_or(usual, |text| text.parse().unwrap());
    let (server, mut random) =
        (Server::open(Config::default()).unwrap(), Rng::with_seed(number("FUZZ_SEED", 1)));
    let address = server.listen("127.0.0.1:0").unwrap().to_string();
    assert_eq!(Wire::to(&address).run(&format!("{SET_UP}; share own as shared")), "OK");
    let (mut accepted, mut failures, rounds) = (0, Vec::new(), number("FUZZ_ROUNDS", 4000));
    for _ in 0..rounds {
        let (bytes, mut wire) = (make(&mut random, &address), Wire::to(&address));
        wire.send(&bytes);
        wire.0.get_ref().shutdown(Shutdown::Write).unwrap();
        accepted += u64::from(wire.rest().windows(4).any(|line| line == b"\nOK\n"));
        failures.extend(
            PANICS
                .lock()
                .drain(..)
                .map(|panic| format!("{panic}\n  on {:.600}\n", bytes.escape_ascii().to_string())),
        );
    }
    assert!(failures.is_empty(), "{}", failures.concat());
    assert!(accepted > rounds / 50 && accepted < rounds, "{accepted} of {rounds} were accepted");
}

fn word<'a>(random: &mut Rng, words: &'a str) -> &'a str {
    random.choice(words.split(' ').collect::<Vec<_>>()).unwrap()
}

fn expression(random: &mut Rng, depth: u32) -> String {
    if depth == 0 {
        return random.choice(VALUES).unwrap().into();
    }
    let count = random.choice([1, 1, 2, 2, 2, 3]).unwrap();
    let parts = Vec::from_iter((0..count).map(|_| {
        let depth = random.u32(..depth);
        expression(random, depth)
    }));
    let (parts, function) = (parts.join(", "), word(random, FUNCTIONS));
    match random.u8(..24) {
        0 => format!("(select {function}(n), * from own where {function}(sym, {parts}))"),
        1 => format!("(exec {function}(n, {parts}) from shared order by sym limit 3)"),
        2 => format!("[{parts}]"),
        _ => format!("{function}({parts})"),
    }
}

fn script(text: &str) -> Vec<u8> {
    request(0, &format!("script\n{SET_UP}\n{text}"), &[])
}

#[test]
fn calls() {
    fuzz(|random, _| script(&format!("x = {}; print(x); x", expression(random, 2))));
}

#[test]
fn syntax() {
    fuzz(|random, _| {
        let mut text = format!("for (x in 1 2) {{ {} }}", expression(random, 1));
        for _ in 0..random.usize(..3) {
            let start = text.floor_char_boundary(random.usize(..text.len()));
            let end = text.floor_char_boundary(start + random.usize(..4));
            text.replace_range(start..end, word(random, WORDS));
        }
        script(&text)
    });
}

/// A table whose one column is compressed in one block.
fn compressed(method: u8, rows: i32, block: &[u8]) -> Vec<u8> {
    let header =
        [&[0, 1, 0, method, 4, 4][..], &object([0, 0], &[-1, rows, -1, block.len() as i32], block)]
            .concat();
    object(
        [8, 6],
        &[rows, 1],
        &[&b"\0n\0"[..], &object([26, 1], &[header.len() as i32, 1], &header)].concat(),
    )
}

/// Objects as the server itself writes them, and those that only clients do.
fn samples(address: &str) -> Vec<Vec<u8>> {
    let written = VALUES.iter().filter_map(|value| {
        let mut wire = Wire::to(address);
        let is_ok = wire.ask(&script(value)) == "OK";
        wire.0.get_ref().shutdown(Shutdown::Write).unwrap();
        Some(wire.rest()).filter(|bytes| is_ok && !bytes.is_empty())
    });
    // The value 1, and then the mark of the end.
    let delta = ((1u128 << 32 | 2) << 6 | 62) << 89 | u128::from(u64::MAX) << 25;
    let others = [
        object([145, 1], &[2, 1, 0, 2], b"\0A\0\x01\0\0\0\0\0\0\0"),
        object([4, 3], &[], &[&[0], &object([4, 3], &[1, 2, 8, 9], &[])[..]].concat()),
        object([4, 4], &[], &object([4, 1], &[1, 1, 7], &[])),
        compressed(1, 1, b"\x40\x07\0\0\0"),
        compressed(2, 1, &[(delta >> 64) as u64, delta as u64].map(u64::to_le_bytes).concat()),
    ];
    for bytes in &others {
        assert_eq!(Wire::to(address).ask(&crate::rig::upload(bytes)), "OK");
    }
    written.chain(others.iter().cycle().take(20).cloned()).collect()
}

#[test]
fn objects() {
    let mut all = Vec::new();
    fuzz(|random, address| {
        if all.is_empty() {
            all = samples(address);
        }
        let mut bytes = random.choice(&all).unwrap().clone();
        for _ in 0..random.usize(1..4) {
            let (at, any) = (random.usize(..bytes.len()), random.u8(..));
            bytes[at] =
                random.choice([0, 1, 2, 6, 25, 26, 80, 145, 255, any, any, any % 40]).unwrap();
        }
        let used = format!(
            "script\nprint(x); try {{ y = {}(x, x) }} catch (ex) {{}}; x",
            word(random, FUNCTIONS)
        );
        match random.u8(..4) {
            0 => request(0, "function\ntableInsert{shared}\n1\n1", &bytes),
            _ => [request(0, "variable\nx\n1\n1", &bytes), request(0, &used, &[])].concat(),
        }
    });
}
