//! The users, permissions and TLS settings of Tabletide.
