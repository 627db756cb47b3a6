//! Matches a call's arguments to its function's parameters.

use tabletide_model::{Result, ensure, error};

use super::Function;
use crate::value::Object;

#[derive(Default)]
pub(crate) struct Given {
    pub(crate) value: Object,
    pub(crate) keyword: Option<String>,
    pub(crate) alias: Option<String>,
    /// The name by which it was given, if it was only a name.
    pub(crate) variable: Option<String>,
}

impl From<Object> for Given {
    fn from(value: Object) -> Self {
        Self { value, ..Self::default() }
    }
}

pub(crate) struct Arguments {
    function: &'static Function,
    /// One for each parameter.
    named: Vec<(&'static str, Given)>,
    pub(super) more: Vec<Given>,
}

impl Arguments {
    pub(crate) fn bind(function: &'static Function, given: Vec<Given>) -> Result<Self> {
        let listed = function.parameters.trim_end_matches("...").split_whitespace();
        let mut slots: Vec<_> = listed.map(|parameter| (parameter, None)).collect();
        let (count, mut more) = (slots.len(), Vec::new());
        for (nth, given) in given.into_iter().enumerate() {
            let slot = match &given.keyword {
                Some(keyword) => {
                    let slot =
                        slots.iter_mut().find(|slot| slot.0.trim_end_matches('?') == keyword);
                    Some(
                        slot.ok_or_else(|| error!(Invalid, "argument {keyword} is not supported"))?,
                    )
                }
                None => slots.get_mut(nth),
            };
            match slot {
                Some((name, slot)) => {
                    ensure!(slot.replace(given).is_none(), Invalid, "{name} is given twice")
                }
                None => more.push(given),
            }
        }
        let takes_more = function.parameters.ends_with("...");
        ensure!(takes_more || more.is_empty(), Invalid, "it takes at most {count} arguments");
        let fill = |(name, slot): (&'static str, Option<Given>)| match name.strip_suffix('?') {
            Some(name) => Ok((name, slot.unwrap_or_default())),
            None => {
                slot.map(|given| (name, given)).ok_or_else(|| error!(Invalid, "{name} is missing"))
            }
        };
        Ok(Self { function, named: slots.into_iter().map(fill).collect::<Result<_>>()?, more })
    }

    pub(super) fn function(&self) -> &'static str {
        self.function.name
    }

    pub(super) fn given(&self, name: &str) -> &Given {
        let found = self.named.iter().find(|(own, _)| *own == name);
        &found.unwrap_or_else(|| panic!("{} has no parameter {name}", self.function())).1
    }

    pub(super) fn get(&self, name: &str) -> &Object {
        &self.given(name).value
    }

    pub(super) fn rest(&self) -> Vec<Object> {
        self.more.iter().map(|given| given.value.clone()).collect()
    }

    pub(super) fn read<T>(&self, name: &str, read: impl FnOnce(&Object) -> Result<T>) -> Result<T> {
        read(self.get(name)).map_err(|error| error.within(name))
    }

    /// `None` if it is left out, null or empty text.
    pub(super) fn optional<T>(
        &self,
        name: &str,
        read: impl FnOnce(&Object) -> Result<T>,
    ) -> Result<Option<T>> {
        (!self.get(name).is_null()).then(|| self.read(name, read)).transpose()
    }

    pub(super) fn text(&self, name: &str) -> Result<String> {
        self.read(name, Object::as_text)
    }

    /// False if it is left out.
    pub(super) fn flag(&self, name: &str) -> Result<bool> {
        self.read(name, Object::as_bool)
    }

    /// Refuses switches that are on.
    pub(super) fn refuse(&self, names: &[&str]) -> Result<()> {
        names.iter().try_for_each(|name| {
            ensure!(!self.flag(name)?, Invalid, "{name} is not supported");
            Ok(())
        })
    }

    /// Checks settings that only tune what this server does anyway.
    pub(super) fn tuning(&self, names: &[&str]) -> Result<()> {
        let number = |value: &Object| match value {
            Object::Scalar(one) if one.kind.base.is_number() => Ok(()),
            other => Err(other.not("a number or a Boolean")),
        };
        names.iter().try_for_each(|name| self.optional(name, number).map(drop))
    }
}
