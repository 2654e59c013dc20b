//! Writes batch scripts in which paths and arguments stay text.

use std::ffi::OsStr;
use std::fmt::{self, Display};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// The one-letter options of `sbatch` that matter here, with their long names.
const SHORT_OPTIONS: [(char, &str); 16] = [
    ('A', "account"),
    ('a', "array"),
    ('C', "constraint"),
    ('d', "dependency"),
    ('e', "error"),
    ('G', "gpus"),
    ('i', "input"),
    ('J', "job-name"),
    ('k', "no-kill"),
    ('M', "clusters"),
    ('m', "distribution"),
    ('o', "output"),
    ('p', "partition"),
    ('q', "qos"),
    ('S', "core-spec"),
    ('t', "time"),
];

/// The long names of the options in a line such as `--qos=long -p gpu`.
pub(crate) fn options_in(directive: &str) -> Vec<String> {
    let line = directive.trim_start().trim_start_matches("#SBATCH");
    let name = |word: String| {
        if let Some(long) = word.strip_prefix("--") {
            return long.split('=').next().map(str::to_owned);
        }
        let letter = word.strip_prefix('-')?.chars().next()?;
        SHORT_OPTIONS.iter().find(|(short, _)| *short == letter).map(|(_, long)| long.to_string())
    };
    shlex::Shlex::new(line).filter_map(name).collect()
}

/// A bash script for `sbatch`. Of two options with one name, the later holds.
#[derive(Default)]
pub(crate) struct Script {
    directives: Vec<String>,
    commands: Vec<String>,
    option_names: Vec<String>,
}

impl Script {
    /// Sets `--name=value`.
    pub(crate) fn option(&mut self, name: &str, value: impl Display) -> Result<(), String> {
        let value = value.to_string();
        if value.chars().all(|c| c.is_alphanumeric() || "+,-./:@_".contains(c)) {
            return self.directive(&format!("--{name}={value}"));
        }
        let escaped = value.replace('\\', r"\\").replace('"', "\\\"");
        self.directive(&format!("--{name}=\"{escaped}\""))
    }

    /// Adds options as the user would write them after `#SBATCH`.
    pub(crate) fn directive(&mut self, text: &str) -> Result<(), String> {
        let text = text.trim();
        let text = text.strip_prefix("#SBATCH").unwrap_or(text).trim_start();
        if text.contains(['\n', '\r', '\0']) || !text.starts_with('-') {
            return Err(format!("{text:?} is not a Slurm option on one line, such as --qos=long"));
        }
        let names = options_in(text);
        if names.iter().any(|name| name == "array") {
            return Err(format!("with {text}, several jobs would write the same files"));
        }
        self.option_names.extend(names);
        self.directives.push(text.to_owned());
        Ok(())
    }

    pub(super) fn option_names(&self) -> impl Iterator<Item = &str> {
        self.option_names.iter().map(String::as_str)
    }

    /// Appends all output to `log`, an absolute path. Comes before any command.
    pub(crate) fn log_to(&mut self, log: &Path) -> Result<(), String> {
        self.option("open-mode", "append")?;
        // Slurm adds its own remarks to a log that it opens, but reads the name as a pattern.
        let is_literal =
            |name: &&str| !name.contains(|c: char| c.is_control() || "%\\".contains(c));
        match log.to_str().filter(is_literal) {
            Some(name) => self.option("output", name),
            None => {
                self.command(format!("exec >>{} 2>&1", quote(log)));
                self.option("output", "/dev/null")
            }
        }
    }

    /// Adds shell code.
    pub(crate) fn command(&mut self, code: impl Into<String>) {
        self.commands.push(code.into());
    }

    /// Runs the user's set-up lines in `folder`, ending the job if one fails.
    pub(crate) fn set_up(&mut self, folder: &Path, lines: &[String]) {
        let enter = format!("cd {} || exit 1", quote(folder));
        self.command(&enter);
        // Not `set -e`, which the scripts behind `module` and `conda` do not survive.
        for line in lines {
            let complaint = quote(format!("shardwise: this set-up line failed: {line}"));
            self.command(format!("{{\n{line}\n}} || {{ echo {complaint} >&2; exit 1; }}"));
        }
        if !lines.is_empty() {
            self.command(enter);
        }
    }
}

impl Display for Script {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "#!/bin/bash")?;
        self.directives.iter().try_for_each(|directive| writeln!(f, "#SBATCH {directive}"))?;
        writeln!(f)?;
        self.commands.iter().try_for_each(|command| writeln!(f, "{command}"))
    }
}

/// One word of bash, on one line: `sbatch` refuses DOS line ends, and obeys any line that starts
/// with `#PBS`.
pub(crate) fn quote(word: impl AsRef<OsStr>) -> String {
    let word = word.as_ref();
    let printable = word.to_str().filter(|text| !text.contains(char::is_control));
    match printable.and_then(|text| shlex::try_quote(text).ok()) {
        Some(quoted) => quoted.into_owned(),
        None => format!("$'{}'", word.as_bytes().escape_ascii()),
    }
}

/// A command and its arguments, quoted.
pub(crate) fn quote_all(words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> String {
    words.into_iter().map(quote).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn bash_reads_back_any_word() {
        let mut rng = fastrand::Rng::with_seed(7);
        let alphabet = b"af0 '\"$`\\!#%~*{},=;\n\r\t\x01\x7f\xc3\xa9\xff";
        let mut word = |length| (0..length).map(|_| *rng.choice(alphabet).unwrap()).collect();
        let words: Vec<Vec<u8>> = (0..900).map(|i| word(i % 9)).collect();
        let line = quote_all(words.iter().map(|word| OsStr::from_bytes(word)));
        assert!(!line.contains(['\n', '\r']));
        let printed = Command::new("bash").arg("-c").arg(format!("printf '%s\\0' {line}")).output();
        assert_eq!(printed.unwrap().stdout, [words.join(&0), vec![0]].concat());
    }

    #[test]
    fn every_option_of_a_line_is_found() {
        let line = "#SBATCH --qos=long -pgpu --comment='a -e b' -d afterok:1 # -o log";
        assert_eq!(options_in(line), ["qos", "partition", "comment", "dependency"]);
    }

    #[test]
    fn an_option_cannot_start_a_new_line() {
        let mut script = Script::default();
        assert!(script.option("account", "a\ntouch b").is_err());
        assert!(script.directive("--qos=a\ntouch b").is_err());
        assert!(script.directive("module load hdf5").is_err());
        script.directive("#SBATCH --qos=long").unwrap();
        assert_eq!(script.to_string(), "#!/bin/bash\n#SBATCH --qos=long\n\n");
    }
}
