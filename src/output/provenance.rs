//! Where a job's results came from, and which builds of a program made them.

use crate::option::names::OVERWRITE;
use std::fmt;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

/// Where the results came from, for people to read. No part of the identity.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Provenance {
    pub process: String,
    pub process_version: u32,
    /// A JSON object.
    pub parameters: String,
    pub input: Option<String>,
    /// When the job first started, in RFC 3339.
    pub time: String,
    pub machine: String,
    pub shardwise_version: String,
    /// By axis of the input, for a job on blocks that was told its signal axes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub is_signal: Vec<bool>,
    /// The items of the lists among its inputs, since a list's own file does not outlive the call.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub listed: Vec<OtherInput>,
    /// Those that have stored results, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub builds: Vec<Build>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_inputs: Vec<OtherInput>,
    /// What the inputs lack because their scans stopped early.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stopped_early: Vec<String>,
}

/// A mask, an aligned input or a side input, as it was when the job began.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct OtherInput {
    pub(super) path: String,
    pub(super) files: String,
}

/// One build of a program.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Build {
    pub program: Option<String>,
    pub version: Option<String>,
    pub shardwise_version: String,
    /// Changes with the code. Shardwise 0.1.0 did not record it.
    pub id: Option<String>,
}

impl Build {
    /// `named` is the name and version that the program gives itself.
    pub(crate) fn this(named: Option<&(String, String)>) -> Self {
        let file_name = || Some(std::env::current_exe().ok()?.file_name()?.display().to_string());
        Self {
            program: named.map(|(name, _)| name.clone()).or_else(file_name),
            version: named.map(|(_, version)| version.clone()),
            shardwise_version: env!("CARGO_PKG_VERSION").to_owned(),
            id: Some(Self::this_id().to_owned()),
        }
    }

    /// The linker's hash of the code or, where it was told to leave that out, one of the file.
    pub(crate) fn this_id() -> &'static str {
        static ID: OnceLock<String> = OnceLock::new();
        ID.get_or_init(|| {
            let mut hasher = xxhash_rust::xxh3::Xxh3::new();
            match buildid::build_id() {
                Some(id) => hasher.update(id),
                None => {
                    let program = std::fs::File::open("/proc/self/exe");
                    _ = program.and_then(|mut file| std::io::copy(&mut file, &mut hasher));
                }
            }
            format!("{:016x}", hasher.digest())
        })
    }

    fn is_among(&self, builds: &[Self]) -> bool {
        builds.iter().any(|build| build.id == self.id)
    }
}

impl fmt::Display for Build {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(id) = &self.id else {
            return write!(f, "an unrecorded build on shardwise {}", self.shardwise_version);
        };
        for word in self.program.iter().chain(&self.version) {
            write!(f, "{word} ")?;
        }
        write!(f, "build {id}")
    }
}

impl Provenance {
    pub(crate) fn all_builds(&self) -> Vec<Build> {
        if !self.builds.is_empty() {
            return self.builds.clone();
        }
        let shardwise_version = self.shardwise_version.clone();
        vec![Build { program: None, version: None, shardwise_version, id: None }]
    }

    /// For stored results that no sample vouches for. A rebuild may have changed nothing, so it is
    /// no refusal. `unchecked` names the code that may have changed.
    pub(crate) fn warn_of_other_builds(&self, running: &[Build], unchecked: &str) {
        let mut others = self.all_builds();
        others.retain(|build| !build.is_among(running));
        if !others.is_empty() {
            let others: Vec<_> = others.iter().map(Build::to_string).collect();
            log::warn!(
                "stored results came from another build of the program ({}; this is {}), and are \
                 kept. If {unchecked} has changed, pass {OVERWRITE} to compute them again",
                others.join(", "),
                running[0]
            );
        }
    }

    /// The list for a job to which `running` are about to add, if that is not the present one.
    pub(crate) fn builds_with(&self, running: &[Build], has_results: bool) -> Option<Vec<Build>> {
        let mut builds = if has_results { self.all_builds() } else { Vec::new() };
        for build in running {
            if !build.is_among(&builds) {
                builds.push(build.clone());
            }
        }
        (builds != self.builds).then_some(builds)
    }
}
