//! `setopt`.

use anyhow::{Result, bail, ensure};
use tabletide_client::{Command, Endpoint};

use super::session::{Role, Session};
use crate::say;

pub(super) const NAMES: [&str; 4] = ["enable_control_msgs", "name", "project", "server"];
/// Stands for no value.
const NONE: &str = "UNKNOWN";

impl Session<'_> {
    /// Lists the options, shows one, or sets one.
    pub(super) fn setopt(&mut self, words: &[String]) -> Result<()> {
        let Some((name, values)) = words.split_first() else {
            return self.print(NAMES.map(|name| self.option(name)));
        };
        let name = name.to_ascii_lowercase();
        ensure!(
            NAMES.contains(&name.as_str()),
            "there is no option {name}; there are {}",
            NAMES.join(", ")
        );
        if values.is_empty() {
            return self.print([self.option(&name)]);
        }
        let applies = name == "project" || !matches!(self.role, Role::Starting(_));
        ensure!(applies, "{name} is an option of the shell, and not of a server");
        let items = values.iter().flat_map(|value| value.split(',')).map(str::trim);
        let list: Vec<_> = items.filter(|item| !item.is_empty()).collect();
        let before = self.option(&name);
        match (name.as_str(), values) {
            ("enable_control_msgs", _) => return self.enable(&list),
            ("server", _) => {
                ensure!(!list.is_empty(), "give HOST:PORT");
                list.iter().try_for_each(|address| address.parse::<Endpoint>().map(drop))?;
                self.connection.server = list.join(",");
            }
            ("project", [project]) => {
                tabletide_model::check_name("project", project, "-.")?;
                self.connection.project = project.clone();
            }
            (_, [name]) => self.connection.name = Some(name.clone()).filter(|name| name != NONE),
            _ => bail!("{name} takes one value; put quotes around one that has spaces"),
        }
        if self.option(&name) != before {
            self.disconnect();
        }
        Ok(())
    }

    fn option(&self, name: &str) -> String {
        let value = match name {
            "name" => self.connection.options().name,
            "project" => self.connection.project.clone(),
            "server" => self.connection.server.clone(),
            _ if self.enabled.is_empty() => NONE.into(),
            _ => self.enabled.join(", "),
        };
        format!("{name} {value}")
    }

    fn enable(&mut self, list: &[&str]) -> Result<()> {
        let list = if list == [NONE] { &[] } else { list };
        let list: Vec<_> = list.iter().map(|command| command.to_ascii_lowercase()).collect();
        Command::check_enabled(&list)?;
        self.client.iter().try_for_each(|client| client.enable_commands(&list))?;
        self.enabled = list;
        Ok(())
    }

    fn disconnect(&mut self) {
        if self.arrivals.take().is_some_and(|arrivals| !arrivals.patterns.list().is_empty()) {
            say!("that needs a new connection, so the shell subscribes to nothing now");
        }
        self.client = None;
    }
}
