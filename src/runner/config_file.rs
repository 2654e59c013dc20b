//! Reads a runner's settings from YAML: our own keys, or those of dask-jobqueue.

use std::io::ErrorKind;
use std::path::Path;

use yaml_rust2::{Yaml, YamlLoader};

use super::RunnerError::{self, InvalidConfig};
use super::config::{Config, expand_home};

impl Config {
    /// Reads a YAML file whose keys are this type's fields, or a `jobqueue.yaml` of dask-jobqueue.
    ///
    /// # Errors
    ///
    /// If the file is missing or malformed, or names an unknown back end or setting.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, RunnerError> {
        read(path.as_ref())
    }
}

fn read(path: &Path) -> Result<Config, RunnerError> {
    let document = load(path)?;
    match &document["jobqueue"] {
        Yaml::Hash(_) => naming(path, from_jobqueue(&document)),
        Yaml::String(other) => {
            let other = path.with_file_name("").join(expand_home(other));
            let base = naming(&other, from_jobqueue(&load(&other)?))?;
            naming(path, with_own_keys(base, &document))
        }
        _ => naming(path, with_own_keys(Config::default(), &document)),
    }
}

fn naming<T>(path: &Path, result: Result<T, RunnerError>) -> Result<T, RunnerError> {
    result.map_err(|error| match error {
        InvalidConfig(cause) => InvalidConfig(format!("{}: {cause}", path.display())),
        other => other,
    })
}

fn load(path: &Path) -> Result<Yaml, RunnerError> {
    let parse = || {
        let bytes = std::fs::read(path).map_err(|error| match error.kind() {
            ErrorKind::NotFound => RunnerError::ConfigNotFound(path.to_owned()),
            _ => InvalidConfig(error.to_string()),
        })?;
        let text = String::from_utf8_lossy(&bytes);
        let documents = YamlLoader::load_from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|error| InvalidConfig(error.to_string()))?;
        // dask itself writes a jobqueue.yaml in which every line is a comment.
        let settings = documents.into_iter().next().filter(Yaml::is_hash);
        settings.ok_or_else(|| InvalidConfig("it holds no `name: value` settings".to_owned()))
    };
    naming(path, parse())
}

/// The texts of a scalar or a list. `null` has none.
fn texts(name: &str, value: &Yaml) -> Result<Vec<String>, RunnerError> {
    Ok(match value {
        Yaml::String(text) | Yaml::Real(text) => vec![text.clone()],
        Yaml::Integer(number) => vec![number.to_string()],
        Yaml::Boolean(truth) => vec![truth.to_string()],
        Yaml::Array(items) => {
            items.iter().map(|item| texts(name, item)).collect::<Result<Vec<_>, _>>()?.concat()
        }
        Yaml::Hash(entries) if !entries.is_empty() => {
            return Err(InvalidConfig(format!("{name}: expected a value or a list of values")));
        }
        _ => Vec::new(),
    })
}

fn with_own_keys(mut config: Config, document: &Yaml) -> Result<Config, RunnerError> {
    for (name, value) in document.as_hash().into_iter().flatten() {
        let name = texts("a key", name)?.concat();
        let values = texts(&name, value)?;
        if values.len() > 1 && !["directives", "setup"].contains(&name.as_str()) {
            return Err(InvalidConfig(format!("{name}: expected one value, not a list")));
        }
        if name != "jobqueue" {
            values.iter().try_for_each(|value| config.set(&name, value))?;
        }
    }
    Ok(config)
}

/// A key as dask finds it: with hyphens or underscores, here or in a mapping merged in with `<<`.
fn lookup<'a>(section: &'a Yaml, name: &str) -> Option<&'a Yaml> {
    let entries = section.as_hash()?;
    let entry = |name: String| entries.get(&Yaml::String(name));
    entry(name.to_owned()).or_else(|| entry(name.replace('-', "_"))).or_else(|| {
        match entry("<<".to_owned())? {
            Yaml::Array(merged) => merged.iter().find_map(|merged| lookup(merged, name)),
            merged => lookup(merged, name),
        }
    })
}

/// There `cores` and `memory` are those of a job, which `processes` workers share.
fn from_jobqueue(document: &Yaml) -> Result<Config, RunnerError> {
    let section = &document["jobqueue"]["slurm"];
    if !section.is_hash() {
        return Err(InvalidConfig("it has no `slurm` section under `jobqueue`".to_owned()));
    }
    // Of several names, the later ones are older.
    let values = |names: &[&str]| {
        let found = names.iter().filter_map(|name| Some(texts(name, lookup(section, name)?)));
        let found = found.collect::<Result<Vec<_>, _>>()?;
        Ok(found.into_iter().find(|values| !values.is_empty()).unwrap_or_default())
    };

    let mut config = Config::slurm(1);
    let settings: [(&str, &[&str]); 9] = [
        ("workers_per_job", &["processes"]),
        ("cores", &["cores"]),
        ("queue", &["queue"]),
        ("account", &["account", "project"]),
        ("walltime", &["walltime"]),
        ("driver_timeout", &["death-timeout"]),
        ("scratch", &["shared-temp-directory"]),
        ("directives", &["job-extra-directives", "job-extra"]),
        ("setup", &["job-script-prologue", "env-extra"]),
    ];
    for (ours, theirs) in settings {
        values(theirs)?.iter().try_for_each(|value| config.set(ours, value))?;
    }
    config.workers = config.workers_per_job;
    config.check()?;

    if let Some(cores) = values(&["job-cpu"])?.pop() {
        config.set("cores", &cores)?;
    }
    config.cores = config.cores.div_ceil(config.workers);
    if let Some(memory) = values(&["job-mem"])?.pop() {
        config.set("memory", &memory)?;
    } else if let Some(memory) = values(&["memory"])?.pop() {
        let not_a_size = |_| InvalidConfig(format!("memory: {memory:?} is not a size such as 4GB"));
        config.memory = Some(parse_size::parse_size(&memory).map_err(not_a_size)?);
    }
    let skipped = values(&["job-directives-skip", "header-skip"])?;
    let asks_for_memory = !skipped.iter().any(|part| "#SBATCH --mem=".contains(part.as_str()));
    config.memory =
        if asks_for_memory { config.memory.map(|job| job / config.workers as u64) } else { None };
    Ok(config)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const JOBQUEUE: &str = "\u{feff}site: &site\r
  project: physics\r
  queue: overridden\r
jobqueue:\r
  pbs: {cores: 99}\r
  slurm:\r
    <<: *site\r
    cores: 8  # of a job\r
    processes: 4\r
    memory: 16 GB\r
    queue: short\r
    account: null\r
    interface: ib0\r
    walltime: 01:30:00\r
    job_extra_directives: ['--qos=long']\r
    env-extra:\r
      - module load hdf5\r
";

    fn read_text(text: &str) -> Result<Config, RunnerError> {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("jobqueue.yaml"), JOBQUEUE).unwrap();
        std::fs::write(folder.path().join("runner.yaml"), text).unwrap();
        read(&folder.path().join("runner.yaml"))
    }

    #[test]
    fn a_job_of_dask_is_divided_among_its_processes() {
        let expected = Config {
            workers_per_job: 4,
            cores: 2,
            memory: Some(4_000_000_000),
            queue: Some("short".into()),
            account: Some("physics".into()),
            walltime: Duration::from_secs(5400),
            directives: vec!["--qos=long".into()],
            setup: vec!["module load hdf5".into()],
            ..Config::slurm(4)
        };
        assert_eq!(read_text(JOBQUEUE), Ok(expected.clone()));
        let extended = read_text("workers: 40\njobqueue: jobqueue.yaml");
        assert_eq!(extended, Ok(Config { workers: 40, ..expected }));
    }

    #[test]
    fn dask_can_override_or_omit_the_request_for_memory() {
        let memory = |line| read_text(&format!("{JOBQUEUE}    {line}")).unwrap().memory;
        assert_eq!(memory("job-mem: 4096"), Some(1 << 30));
        assert_eq!(memory("job-directives-skip: ['--mem']"), None);
    }

    #[test]
    fn own_keys_have_the_units_of_slurm() {
        let config = read_text("backend: slurm\nmemory: 512\nwalltime: 5\nsetup: [a, b]").unwrap();
        assert_eq!((config.memory, config.walltime.as_secs()), (Some(512 << 20), 300));
        assert_eq!(config.setup, ["a", "b"]);
        assert_eq!(read_text("backend: slurm").unwrap().walltime.as_secs(), 1800);
    }

    #[test]
    fn mistakes_are_named() {
        assert_eq!(read_text("backend: pbs"), Err(RunnerError::UnknownBackend("pbs".into())));
        assert!(matches!(read_text("jobqueue: absent.yaml"), Err(RunnerError::ConfigNotFound(_))));
        for (text, cause) in [
            ("wrokers: 2", "no setting \"wrokers\""),
            ("workers: -1", "not a whole number"),
            ("workers: [1, 2]", "not a list"),
            ("memory: plenty", "not a size"),
            ("workers: [", "line 2"),
            ("# nothing", "holds no"),
            ("jobqueue: {pbs: {cores: 1}}", "no `slurm` section"),
            ("jobqueue: {slurm: {processes: 0}}", "workers must be"),
        ] {
            let message = read_text(text).unwrap_err().to_string();
            assert!(message.contains("runner.yaml: ") && message.contains(cause), "{message}");
        }
    }
}
