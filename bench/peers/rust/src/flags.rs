//! Reads the command line.

use std::collections::HashMap;
use std::fmt::Display;
use std::num::NonZeroUsize;
use std::str::FromStr;

use crate::Outcome;

pub struct Flags(HashMap<String, String>);

impl Flags {
    /// Each of `valued` takes a value, and each of `switches` takes none.
    pub fn parse(valued: &[&str], switches: &[&str]) -> Outcome<Self> {
        let mut given = HashMap::new();
        let mut arguments = std::env::args().skip(1);
        while let Some(name) = arguments.next() {
            let value = if switches.contains(&name.as_str()) {
                String::new()
            } else if valued.contains(&name.as_str()) {
                arguments.next().ok_or(format!("{name} needs a value"))?
            } else {
                let known = [valued, switches].concat().join(", ");
                return Err(format!("{name} is not a flag; the flags are {known}").into());
            };
            given.insert(name, value);
        }
        Ok(Self(given))
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn value<T: FromStr<Err: Display>>(&self, name: &str, default: T) -> Outcome<T> {
        let Some(text) = self.text(name) else {
            return Ok(default);
        };
        text.parse()
            .map_err(|cause| format!("{name} {text}: {cause}").into())
    }

    /// The content of the file that the flag names, if it is given.
    pub fn file(&self, name: &str) -> Outcome<Option<Vec<u8>>> {
        let read = |path| std::fs::read(path).map_err(|cause| format!("{path}: {cause}"));
        Ok(self.text(name).map(read).transpose()?)
    }

    /// By default, the CPUs that this process may run on.
    pub fn threads(&self) -> Outcome<NonZeroUsize> {
        self.value("--threads", std::thread::available_parallelism()?)
    }
}
