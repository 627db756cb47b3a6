//! A server inside your own program, with a filtered subscriber and a query.
//!
//! `cargo run --example embedded`

use std::time::Duration;

use tabletide_client::arrow_array::cast::AsArray;
use tabletide_client::arrow_array::types::Float64Type;
use tabletide_client::{Definition, Filter, Options, Result, SubscribeOptions};
use tabletide_server::{Config, Server};

fn main() -> Result<()> {
    // Its tables are in memory. `Config::at("data")?` would make them durable.
    let server = Server::open(Config::default())?;
    let client = server.client(Options::default())?;
    let columns = Definition::parse("sym symbol, price float64")?;
    client.create_table("trades", columns.filter_column("sym"))?;

    let only_wave = SubscribeOptions::default().filter(Filter::values(["WAVE"]));
    let mut subscription = client.subscribe("trades", only_wave)?;
    client.publish_row("trades", &["TIDE".into(), 10.5.into()])?;
    client.publish_row("trades", &["WAVE".into(), 20.25.into()])?;
    if let Some(delivery) = subscription.poll(Duration::from_secs(10))? {
        println!("WAVE traded at offset {}", delivery.offsets.get(0));
    }

    for rows in client.sql("select sum(price) from trades")? {
        for total in rows?.column(0).as_primitive::<Float64Type>().values() {
            println!("the prices add up to {total}");
        }
    }
    Ok(())
}
