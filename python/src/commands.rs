//! Running the engine's commands.

use std::cell::RefCell;
use std::ffi::OsString;
use std::os::fd::RawFd;
use std::sync::Arc;

use pyo3::prelude::*;
use serde_json::{Value, json};
use shardwise::JobState;
use shardwise::embed::{self, Execution, HostMpi, Keyword, Outcome, Ranks};

use crate::crossing::{detached, from_json};
use crate::errors::OrRaise;
use crate::hook::Hook;
use crate::mpi::{Link, Mpi4py};
use crate::spec::Spec;
use crate::{notes, worker};

/// Stops a job that runs in this process.
#[pyclass(frozen, module = "shardwise._native")]
pub(crate) struct Cancel(shardwise::Cancel);

#[pymethods]
impl Cancel {
    #[new]
    fn new() -> Self {
        Self(shardwise::Cancel::new())
    }

    fn cancel(&self) {
        self.0.cancel();
    }
}

/// The built-in processes and these hooks, which specs and command lines can name.
#[pyclass(frozen, module = "shardwise._native")]
pub(crate) struct Commands(embed::Commands);

#[pymethods]
impl Commands {
    #[new]
    fn new(hooks: Vec<Bound<'_, PyAny>>) -> PyResult<Self> {
        let offers = hooks.into_iter().map(|hook| {
            let offer = from_json(&hook.call_method0("offer")?.extract::<String>()?)?;
            Ok((offer, Arc::new(Hook(hook.unbind())) as _))
        });
        Ok(Self(embed::Commands::of(offers.collect::<PyResult<_>>()?)))
    }

    fn keywords(&self, process: &str) -> Option<Vec<Keyword>> {
        self.0.keywords_of_process(process)
    }

    fn read(&self, words: Vec<OsString>) -> Option<(Spec, bool)> {
        self.0.read(&words).map(|(spec, is_quiet)| (Spec(spec), is_quiet))
    }

    fn check(&self, spec: &Spec) -> PyResult<()> {
        self.0.check(&spec.0).or_raise()
    }

    fn words_to_submit(&self, slurm: &str, spec: &Spec) -> PyResult<Vec<OsString>> {
        self.0.words_to_submit(&from_json::<Vec<_>>(slurm)?, &spec.0).or_raise()
    }

    fn main(&self, py: Python<'_>, program: Vec<OsString>, words: Vec<OsString>) -> u8 {
        py.detach(|| self.0.main(program, words))
    }

    fn conclude(
        &self,
        py: Python<'_>,
        program: Vec<OsString>,
        words: Vec<OsString>,
        outcome: &str,
    ) -> PyResult<u8> {
        let outcome = from_json(outcome)?;
        Ok(py.detach(|| self.0.conclude(program, words, outcome)))
    }

    /// Runs in this process: alone if `ranks` is a `Cancel`, and otherwise on those of that `Link`.
    fn execute(
        &self,
        py: Python<'_>,
        spec: &Spec,
        ranks: Bound<'_, PyAny>,
        progress: Py<PyAny>,
    ) -> PyResult<String> {
        notes::listen();
        let ranks = match ranks.cast::<Cancel>() {
            Ok(cancel) => Ranks::Alone(cancel.get().0.clone()),
            Err(_) => Ranks::Communicator(Link::over(ranks)?),
        };
        let progress = move |done, total, line: &str| {
            Python::attach(|py| _ = progress.call1(py, (done, total, line)));
        };
        let ending = RefCell::default();
        let then = |execution: Execution| {
            if execution.has_overrun
                || execution.is_in_hook && is_ended_from_outside(&execution.outcome)
            {
                leave(&execution.outcome);
            }
            ending.replace(event_of(&execution));
        };
        detached(py, || self.0.execute(&spec.0, ranks, None, progress, then));
        Ok(ending.take().to_string())
    }

    /// Runs as one of the worker processes, and tells the caller how it goes.
    fn work(
        &self,
        py: Python<'_>,
        spec: &Spec,
        place: (usize, usize),
        peers: Vec<RawFd>,
        earlier: &str,
    ) -> PyResult<()> {
        let earlier = from_json(earlier)?;
        notes::listen();
        let ranks =
            Ranks::Workers(place.0, place.1, peers.into_iter().map(worker::own_socket).collect());
        let progress = |done, total, line: &str| {
            _ = worker::tell_caller(&json!({"progress": (done, total, line)}))
        };
        let then = |execution: Execution| {
            worker::tell_caller(&json!({"end": event_of(&execution)}));
            if execution.is_in_hook {
                worker::exit_at_once(0);
            }
        };
        detached(py, || self.0.execute(&spec.0, ranks, earlier, progress, then));
        Ok(())
    }
}

fn event_of(execution: &Execution) -> Value {
    let Execution { outcome, signal, has_overrun, .. } = execution;
    json!({"outcome": outcome, "signal": signal, "has_overrun": has_overrun})
}

fn is_ended_from_outside(outcome: &Outcome) -> bool {
    let Outcome::Run(report) = outcome else { return false };
    report.stopped_by.as_ref().is_some_and(|it| it.starts_with("SIG") || it.starts_with("Slurm"))
}

/// A thread cannot be ended, so a launcher's rank whose hook is stuck has to end the program.
fn leave(outcome: &Outcome) -> ! {
    let (text, status) = match outcome {
        Outcome::Error(error) => (format!("error: {error}"), 1),
        _ => (
            "the job was stopped in the middle of a hook; run it again".into(),
            JobState::Partial.exit_status(),
        ),
    };
    eprintln!("shardwise: {text}");
    Mpi4py.leave(status)
}
