//! The fixed bounds on input. Whatever passes one is refused with [`Code::Limit`](crate::Code).

/// Bytes in one publish, counting its new symbols.
pub const BATCH_BYTES: usize = 64 << 20;
/// Rows in one publish.
pub const BATCH_ROWS: usize = 1 << 24;
/// Bytes of symbols that one end of a connection may ask the other to hold for one table.
pub const DICTIONARY_BYTES: usize = 2 * BATCH_BYTES;
/// Bytes in one frame: the largest batch, with whole dictionaries.
pub const FRAME_BYTES: usize = BATCH_BYTES + DICTIONARY_BYTES + (1 << 20);
/// Bytes in a client's request that carries no rows.
pub const CALL_BYTES: usize = 32 << 20;
/// Columns in a table.
pub const COLUMNS: usize = 4096;
/// Bytes of metadata on one column.
pub const METADATA_BYTES: usize = 4096;
/// Lists within lists.
pub const NESTING: usize = 4;
/// Bytes in a subject, or in the name of a project, column, action or writer.
pub const NAME_BYTES: usize = 255;
/// Components in a subject.
pub const SUBJECT_COMPONENTS: usize = 32;
/// Values in one filter.
pub const FILTER_VALUES: usize = 1 << 20;
/// Publishes of one writer that may await their acknowledgement.
pub const WINDOW_BATCHES: usize = 256;
/// Bytes in a writer's source position.
pub const POSITION_BYTES: usize = 4096;
/// Bytes in a query or an expression.
pub const SQL_BYTES: usize = 4 << 20;
/// Tokens of any kind in a query or an expression. Each space, comma and bracket is one.
pub const SQL_TOKENS: usize = 1 << 19;
/// Words and operators in a query or an expression. Values, commas and brackets do not count.
pub const SQL_WORDS: usize = 16_384;
/// Expressions within expressions. Each `OR` of a chain is one more.
pub const SQL_NESTING: usize = 512;
/// Patterns in one subscription.
pub const PATTERNS: usize = 1 << 17;
/// Deliveries of one table that a member of a group may hold unacknowledged.
pub const HELD_DELIVERIES: usize = 64;
