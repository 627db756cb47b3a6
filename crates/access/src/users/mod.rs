//! Who may connect, and what each may do.

mod attempts;
mod file;
mod login;
mod permit;
mod roll;
mod rule;
mod text;
mod user;

pub use file::{Entry, UsersFile};
pub use login::Proof;
pub use permit::Permit;
pub use roll::Users;
pub use rule::{Right, Rule};
pub use text::{Text, parse_toml};
pub use user::User;
