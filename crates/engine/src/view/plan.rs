//! What the engine asks of whatever plans views and keeps their state.

use arrow_array::RecordBatch;
use tabletide_model::{Change, Definition, Result, Schema, Shape, Subject};

/// A table that a view may read.
pub struct Source {
    /// Its name.
    pub subject: Subject,
    /// Its columns, as they were when the view was made, and its settings.
    pub definition: Definition,
    /// How its rows come and go.
    pub shape: Shape,
}

/// Plans views.
pub trait Planner: Send + Sync {
    /// `text` is a whole `CREATE VIEW`. It is called on a thread with a large stack.
    fn plan(&self, text: &str, find: &mut dyn FnMut(&Subject) -> Result<Source>)
    -> Result<Planned>;
}

/// A view that has no rows yet.
pub struct Planned {
    /// The tables that it reads, each with the positions of the only columns that it is given.
    pub sources: Vec<(Subject, Vec<usize>)>,
    /// Its columns.
    pub schema: Schema,
    /// The columns that tell its rows apart, if there are any.
    pub key: Vec<String>,
    /// How its rows are made.
    pub work: Work,
}

/// How a view's rows are made.
pub enum Work {
    /// As they are read, from one source that has offsets. The view keeps those, and stores nothing.
    Map(Box<dyn Map>),
    /// Cycle by cycle.
    Machine(Shape, Box<dyn Machine>),
}

/// Filters and projections.
pub trait Map: Send + Sync {
    /// The view's rows, and the position in `rows` of each.
    fn apply(&self, rows: &RecordBatch) -> Result<(RecordBatch, Vec<u32>)>;
}

/// What one source did in a cycle.
pub struct Input {
    /// Whether a changing source starts again, so that these are all its rows.
    pub reset: bool,
    /// In order. Those of a source that is not changing have only rows.
    pub changes: Vec<Change>,
}

/// A view's state, but for its rows. It has no threads and does no I/O.
pub trait Machine: Send {
    /// One cycle, given an input for each source.
    fn step(&mut self, inputs: Vec<Input>) -> Result<Change>;

    /// All its state. Part of the stored format.
    fn save(&mut self) -> Result<Vec<u8>>;

    /// Gives a new machine a saved state.
    fn load(&mut self, saved: &[u8]) -> Result<()>;

    /// Fails if it takes more memory than a view may, together with rows of this size.
    fn check_size(&self, row_bytes: usize) -> Result<()>;

    /// Whether its rows depend on which publishes share a cycle. It is then given one at a time, so
    /// that neither load nor a restart changes them.
    fn counts_cycles(&self) -> bool;

    /// How many rows came too late to count.
    fn late_rows(&self) -> u64;
}
