//! Reading checked rows, and a view of them that is compared with a recomputation.

use std::collections::BTreeMap;
use std::time::Duration;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::DataType;
use parking_lot::Mutex;
use tabletide_client::{Client, Delivery, Kind, Result, SubscribeOptions, Subscription};
use tabletide_testing::wait_until;

/// Keeps the sums from overflowing.
const MODULUS: u64 = 1_000_003;

fn numbers(column: &ArrayRef) -> Vec<u64> {
    let column = arrow_cast::cast(column, &DataType::UInt64).unwrap();
    column.as_primitive::<UInt64Type>().values().to_vec()
}

pub(super) fn texts(column: &ArrayRef) -> Vec<String> {
    let column = arrow_cast::cast(column, &DataType::Utf8).unwrap();
    column.as_string::<i32>().iter().map(|text| text.unwrap().into()).collect()
}

pub(super) fn ids(data: &RecordBatch) -> Vec<u64> {
    numbers(&data["id"])
}

/// Takes what has come, up to a point since more keeps coming, and returns how many rows that was.
pub(super) fn drain(rows: &mut Subscription, mut take: impl FnMut(Delivery)) -> Result<usize> {
    let mut count = 0;
    for _ in 0..100 {
        let Some(delivery) = rows.poll(Duration::from_millis(5))? else { break };
        count += delivery.rows();
        take(delivery);
    }
    Ok(count)
}

/// For each symbol: how many rows, the sum of their ids, and the last to arrive.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Sums(BTreeMap<String, [u64; 3]>);

impl Sums {
    /// Takes rows of the table.
    pub(super) fn add(&mut self, data: &RecordBatch) {
        for (sym, id) in texts(&data["sym"]).into_iter().zip(ids(data)) {
            let [n, total, latest] = self.0.entry(sym).or_default();
            (*n, *total, *latest) = (*n + 1, *total + id % MODULUS, id);
        }
    }

    /// Takes rows of the view.
    fn set(&mut self, data: &RecordBatch) {
        let columns = ["n", "total", "latest"].map(|name| numbers(&data[name]));
        for (row, sym) in texts(&data["sym"]).into_iter().enumerate() {
            self.0.insert(sym, columns.each_ref().map(|column| column[row]));
        }
    }

    pub(super) fn rows(&self) -> u64 {
        self.0.values().map(|[n, ..]| n).sum()
    }
}

pub(super) struct View {
    name: String,
    /// What its subscriber makes of it.
    copy: Mutex<Sums>,
}

impl View {
    pub(super) fn create(client: &Client, table: &str) -> Self {
        let name = format!("{table}_sums");
        let sums = format!("count(*) as n, sum(id % {MODULUS}) as total, last_value(id) as latest");
        let text = format!("create view {name} as select sym, {sums} from {table} group by sym");
        client.sql(&text).unwrap();
        Self { name, copy: Mutex::default() }
    }

    pub(super) fn query(&self, client: &Client) -> Result<Sums> {
        let mut sums = Sums::default();
        for data in client.sql(&format!("select * from {}", self.name))? {
            sums.set(&data?);
        }
        Ok(sums)
    }

    pub(super) fn subscriber(
        &self,
        client: &Client,
    ) -> impl FnMut() -> Result<usize> + Send + use<'_> {
        let mut rows = client.subscribe(&self.name, SubscribeOptions::default()).unwrap();
        let take = |delivery: Delivery| {
            let mut copy = self.copy.lock();
            if delivery.starts_again {
                copy.0.clear();
            }
            assert_ne!(delivery.kind, Kind::Remove);
            copy.set(&delivery.data);
        };
        move || Ok(drain(&mut rows, take).unwrap())
    }

    pub(super) fn await_subscriber(&self, due: &Sums) {
        wait_until(&self.name, || *self.copy.lock() == *due);
    }
}
