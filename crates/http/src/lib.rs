//! The HTTP door and the console of Tabletide.
