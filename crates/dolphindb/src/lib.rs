//! The DolphinDB door of Tabletide.
