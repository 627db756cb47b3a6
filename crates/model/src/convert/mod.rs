//! Lossless conversion of values to a column type.
