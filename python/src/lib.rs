//! `shardwise._native`: the engine, for the Python package beside this crate.
//!
//! Facts cross as JSON and arrays as bytes, and all that a user sees is made in Python.

#![warn(clippy::undocumented_unsafe_blocks)]

mod arrays;
mod collector;
mod combining;
mod commands;
mod crossing;
mod errors;
mod folders;
mod hook;
mod lazy;
mod mpi;
mod notes;
mod numbers;
mod plugins;
mod results;
mod runner;
mod seen;
mod spec;
mod store;
mod supervisor;
mod worker;

#[pyo3::pymodule(name = "_native")]
mod native {
    use pyo3::buffer::PyBuffer;
    use pyo3::prelude::*;
    use shardwise::embed;

    #[pymodule_export]
    use crate::arrays::{append_and_digest, count_mapped, reserve_huge_pages};
    #[pymodule_export]
    use crate::collector::Collector;
    #[pymodule_export]
    use crate::combining::combine;
    #[pymodule_export]
    use crate::commands::{Cancel, Commands};
    #[pymodule_export]
    use crate::folders::{finish_removals, remove_folder};
    #[pymodule_export]
    use crate::lazy::Tiles;
    #[pymodule_export]
    use crate::results::{Results, common_name_of_each, failures, overview, status};
    #[pymodule_export]
    use crate::runner::{Tasks, serve_tasks};
    #[pymodule_export]
    use crate::spec::{Spec, keywords};
    #[pymodule_export]
    use crate::store::Store;
    #[pymodule_export]
    use crate::supervisor::Supervisor;
    #[pymodule_export]
    use crate::worker::{
        end_with_parent, flush_c_streams, keep_freed_memory, report_to, return_freed_memory,
    };

    #[pymodule_export]
    const MOST_COLLECTED_ELEMENTS: usize = crate::numbers::MOST_ELEMENTS;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_init]
    fn init(_module: &Bound<'_, PyModule>) -> PyResult<()> {
        embed::use_host_mpi(&crate::mpi::Mpi4py);
        embed::read_lazy_arrays_with(crate::lazy::read);
        embed::find_plugins_with(crate::plugins::folder);
        name_flags(false);
        Ok(())
    }

    /// Whether messages name an option as a flag, and not as a keyword.
    #[pyfunction]
    fn name_flags(flags: bool) {
        if flags { embed::Spelling::Flag } else { embed::Spelling::Keyword }.adopt();
    }

    #[pyfunction]
    fn launcher_rank() -> Option<usize> {
        embed::launcher_rank()
    }

    #[pyfunction]
    fn check_launch(py: Python<'_>) -> PyResult<()> {
        crate::errors::OrRaise::or_raise(py.detach(embed::check_launch))
    }

    #[pyfunction]
    fn cores() -> usize {
        embed::cores()
    }

    #[pyfunction]
    fn current_input() -> Option<String> {
        embed::current_input()
    }

    #[pyfunction]
    fn note_opened(path: String, is_written: bool) {
        embed::note_opened(path, is_written);
    }

    #[pyfunction]
    fn note_drawn() {
        embed::note_drawn();
    }

    #[pyfunction]
    fn digest(python: Python<'_>, buffer: PyBuffer<u8>) -> PyResult<String> {
        let bytes = crate::crossing::elements_of(&buffer)?;
        // Threads share the pieces of a large array.
        Ok(match bytes.len() < 1 << 20 {
            true => embed::digest(bytes),
            false => python.detach(|| embed::digest(bytes)),
        })
    }
}
