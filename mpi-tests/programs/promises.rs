//! Runs rounds of tasks for the runner's tests: `promises ROUNDS.json [SETTING=VALUE]...`
//!
//! Prints a line of JSON for each round, or the runner's error.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use shardwise::runner::{Config, Runner, RunnerError, Task, Tasks};
use shardwise::{Error, Result};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Act {
    Echo(Value),
    Fail(String),
    Panic(String),
    Abort,
    Exit(i32),
    /// Tells where it ran.
    Whereabouts,
    /// Adds a line to the file, with the id of its job.
    Sign(PathBuf),
    /// Waits until the file has this many lines.
    Await(PathBuf, usize),
    /// Does each in turn, and gives the last result.
    All(Vec<Act>),
}

impl Task for Act {
    type Output = Value;

    fn run(self) -> Result<Value> {
        let job = || std::env::var("SLURM_JOB_ID").unwrap_or_default();
        Ok(match self {
            Self::Echo(value) => value,
            Self::Fail(message) => return Err(Error::new(message)),
            Self::Panic(message) => panic!("{message}"),
            Self::Abort => std::process::abort(),
            Self::Exit(status) => std::process::exit(status),
            Self::Whereabouts => json!({
                "pid": std::process::id(),
                "job": job(),
                "folder": std::env::current_dir()?,
                "arguments": Vec::from_iter(std::env::args().skip(1)),
            }),
            Self::Sign(path) => {
                let mut file = std::fs::File::options().append(true).create(true).open(path)?;
                std::io::Write::write_all(&mut file, format!("job {}\n", job()).as_bytes())?;
                Value::Null
            }
            Self::Await(path, lines) => {
                while std::fs::read_to_string(&path).unwrap_or_default().lines().count() < lines {
                    std::thread::sleep(Duration::from_millis(20));
                }
                Value::Null
            }
            Self::All(acts) => acts.into_iter().try_fold(Value::Null, |_, act| act.run())?,
        })
    }
}

#[derive(Serialize, Deserialize)]
struct Reverse(Vec<f64>);

impl Task for Reverse {
    type Output = Vec<f64>;

    fn run(self) -> Result<Vec<f64>> {
        Ok(self.0.into_iter().rev().collect())
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Round {
    Tasks(Vec<Act>),
    /// Lists of floats, each given by its bits.
    Reverse(Vec<Vec<u64>>),
    /// The driver does this itself.
    Driver(Act),
}

fn start(settings: &[String]) -> Result<Runner, RunnerError> {
    let mut config = Config::default();
    for (name, value) in settings.iter().filter_map(|setting| setting.split_once('=')) {
        match name {
            "file" => config = Config::from_file(value)?,
            _ => config.set(name, value)?,
        }
    }
    Runner::start(Tasks::new().with::<Act>().with::<Reverse>(), &config)
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let mut runner = start(&arguments[1..]).inspect_err(|error| println!("{error:?}"))?;
    let rounds: Vec<Round> =
        serde_json::from_slice(&std::fs::read(&arguments[0])?).map_err(Error::new)?;
    for round in rounds {
        let begun = Instant::now();
        let reverse = |bits: Vec<u64>| {
            let promise =
                runner.make_promise(Reverse(bits.into_iter().map(f64::from_bits).collect()));
            promise.map(|floats| floats.into_iter().map(f64::to_bits).collect::<Value>())
        };
        let promises: Vec<_> = match round {
            Round::Tasks(acts) => acts.into_iter().map(|act| runner.make_promise(act)).collect(),
            Round::Reverse(lists) => lists.into_iter().map(reverse).collect(),
            Round::Driver(act) => {
                act.run()?;
                continue;
            }
        };
        let results = runner.execute_promises(promises);
        eprintln!("{} tasks in {:?}", results.len(), begun.elapsed());
        println!("{}", json!(results));
    }
    Ok(())
}
