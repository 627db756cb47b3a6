//! Who may connect, and what each may do.

mod attempts;
mod file;
mod login;
mod permit;
mod roll;
mod rule;
mod user;

pub use file::{Entry, UsersFile, parse_toml};
pub use login::Proof;
pub use permit::Permit;
pub use roll::Users;
pub use rule::{Right, Rule};
pub use user::User;
