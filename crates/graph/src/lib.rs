//! Tables that are kept up to date, cycle by cycle: in an [`UpdateGraph`] of this process, or as
//! the [`Views`] of a server. Both are made of the same operators.
//!
//! ```no_run
//! use tabletide_graph::{PublisherOptions, UpdateGraph, table_publisher};
//!
//! # fn example(rows: &tabletide_client::arrow_array::RecordBatch) -> tabletide_client::Result<()> {
//! let graph = UpdateGraph::manual();
//! let options = PublisherOptions::default().graph(&graph);
//! let (trades, publisher) = table_publisher("trades", "sym symbol, qty int32".parse()?, options)?;
//! let totals = trades.filter("qty > 0")?.sum_by(&["sym"])?;
//!
//! publisher.add(rows)?;
//! graph.step()?;
//! println!("{:?}", totals.to_arrow()?);
//! # Ok(())
//! # }
//! ```

mod inlet;
mod local;
mod operator;
mod plan;
mod rows;
mod view;

pub use local::{
    Agg, Function, GraphOptions, Hold, Listener, Prepared, PublisherOptions, Shared, Table,
    TablePublisher, Update, UpdateGraph, table_publisher,
};
pub use tabletide_model::Shape;
pub use view::Views;

type Map<K, V> = std::collections::HashMap<K, V, foldhash::fast::RandomState>;
type Set<K> = std::collections::HashSet<K, foldhash::fast::RandomState>;
