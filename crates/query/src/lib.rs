//! SQL over Tabletide's tables, on DataFusion.
