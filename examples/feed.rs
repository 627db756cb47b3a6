//! A feed that can be stopped and started again without losing or repeating a row: its place in
//! the source is stored at one stroke with the rows.
//!
//! With a server running: `cargo run --example feed`

use tabletide_client::{Client, Definition, WriterOptions};

const SYMBOLS: [&str; 2] = ["TIDE", "WAVE"];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let address = std::env::var("TABLETIDE_SERVER").unwrap_or("127.0.0.1:8848".into());
    let client = Client::connect(&address)?;
    let columns = Definition::parse("sym symbol, price float64")?;
    client.ensure_table("ticks", columns.filter_column("sym"))?;

    let writer = client.writer_with("ticks", WriterOptions::named("feed"))?;
    let first: u32 = match writer.position() {
        Some(stored) => str::from_utf8(&stored)?.parse()?,
        None => 0,
    };
    for tick in first..first + 1000 {
        let (sym, price) = (SYMBOLS[tick as usize % 2], f64::from(tick) / 4.0);
        writer.write_row_at(&[sym.into(), price.into()], (tick + 1).to_string().as_bytes())?;
    }
    writer.flush()?;
    println!("published ticks {first} to {}", first + 999);
    Ok(())
}
