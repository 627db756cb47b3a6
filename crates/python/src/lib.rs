//! The native part of Tabletide's Python package.
