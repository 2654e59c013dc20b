//! What all options share: how their values are read, and how a message names them.
//!
//! A message takes an option as an argument, which is spelled as the message is made. So no
//! finished text is ever searched or rewritten, and none holds a marker.

pub(crate) mod axis;
pub(crate) mod names;
pub(crate) mod value;

use std::fmt;
use std::sync::RwLock;

/// An option or a parameter, for a message to name as its reader would write it: `--keep-going` in
/// a [`Program`](crate::Program), `keep_going=True` in Python, and `` `keep_going` `` elsewhere.
///
/// ```
/// use shardwise::{Error, OptionName};
///
/// const DARK_FRAME: OptionName = OptionName::new("dark-frame");
/// let error = Error::usage(format!("{DARK_FRAME} is needed"));
/// assert_eq!(error.to_string(), "`dark_frame` is needed");
/// ```
#[derive(Clone, Copy, Debug)]
pub struct OptionName {
    long: &'static str,
    setting: Setting,
}

#[derive(Clone, Copy, Debug)]
enum Setting {
    Any,
    On,
    Word(&'static str),
}

impl OptionName {
    /// By its long flag, without the leading hyphens.
    pub const fn new(long: &'static str) -> Self {
        Self { long, setting: Setting::Any }
    }

    /// One that takes no value.
    pub const fn switch(long: &'static str) -> Self {
        Self { long, setting: Setting::On }
    }

    /// With one of the words that it takes, as in `--merge virtual`.
    pub(crate) const fn set_to(self, word: &'static str) -> Self {
        Self { setting: Setting::Word(word), ..self }
    }

    fn spelled(self, spelling: Spelling) -> String {
        let (long, field) = (self.long, self.long.replace('-', "_"));
        let negated = field.strip_prefix("no_");
        match (spelling, self.setting) {
            (Spelling::Flag, Setting::Word(word)) => format!("--{long} {word}"),
            (Spelling::Flag, _) => format!("--{long}"),
            (Spelling::Keyword, Setting::Any) => field,
            (Spelling::Keyword, Setting::On) => {
                negated.map_or_else(|| format!("{field}=True"), |it| format!("{it}=False"))
            }
            (Spelling::Keyword, Setting::Word(word)) => format!("{field}=\"{word}\""),
            (Spelling::Field, Setting::Word(word)) => format!("`{field}: {word}`"),
            (Spelling::Field, Setting::On) if let Some(it) = negated => format!("`{it}: false`"),
            (Spelling::Field, _) => format!("`{field}`"),
        }
    }
}

impl fmt::Display for OptionName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.spelled(*SPELLING.read().expect("never poisoned")))
    }
}

/// The advice that leaves each rank more memory, in the words of its reader.
pub(crate) fn use_fewer_ranks() -> &'static str {
    match *SPELLING.read().expect("never poisoned") {
        Spelling::Keyword => "use fewer workers (under a launcher, fewer ranks per node)",
        _ => "use fewer ranks per node",
    }
}

/// How the user of this program gives options.
#[derive(Clone, Copy)]
pub enum Spelling {
    /// On a command line.
    Flag,
    /// In Python.
    Keyword,
    /// In Rust.
    Field,
}

static SPELLING: RwLock<Spelling> = RwLock::new(Spelling::Field);

impl Spelling {
    /// For all messages that this process makes from now on.
    pub fn adopt(self) {
        *SPELLING.write().expect("never poisoned") = self;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_option_is_spelled_as_its_reader_writes_it() {
        for (name, spelled) in [
            (OptionName::new("unit-size"), ["--unit-size", "unit_size", "`unit_size`"]),
            (OptionName::switch("keep-going"), ["--keep-going", "keep_going=True", "`keep_going`"]),
            (
                OptionName::switch("no-reslice"),
                ["--no-reslice", "reslice=False", "`reslice: false`"],
            ),
            (
                OptionName::new("join").set_to("stack"),
                ["--join stack", "join=\"stack\"", "`join: stack`"],
            ),
        ] {
            let all = [Spelling::Flag, Spelling::Keyword, Spelling::Field];
            assert_eq!(all.map(|spelling| name.spelled(spelling)), spelled);
        }
    }
}
