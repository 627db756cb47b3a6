//! The Arrow Flight and Flight SQL door of Tabletide.
