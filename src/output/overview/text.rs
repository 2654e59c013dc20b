//! An overview as a table, and as CSV.

use std::collections::BTreeMap;
use std::fmt;

use indicatif::HumanCount;

use super::{JobCondition, JobSummary, Overview};
use crate::output::table::{printable, table};

impl fmt::Display for JobCondition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name().replace('-', " "))
    }
}

impl JobCondition {
    /// As in JSON.
    fn name(self) -> String {
        let name = serde_json::to_value(self).ok();
        name.as_ref().and_then(|it| it.as_str()).expect("it has no fields").to_owned()
    }
}

const COUNTS: [&str; 5] = ["done", "failed", "masked", "pending", "positions"];

impl JobSummary {
    fn counts(&self) -> [Option<usize>; 5] {
        [self.done, self.failed, self.masked, self.pending, self.positions]
    }
}

impl fmt::Display for Overview {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count = |number: usize| HumanCount(number as u64).to_string();
        let row = |job: &JobSummary| {
            let counts = job.counts().map(|it| it.map_or("-".into(), count));
            let cells = [job.output.display().to_string(), job.state.to_string()];
            (cells.into_iter().chain(counts).collect(), job.reason.clone().unwrap_or_default())
        };
        let titles = ["output", "state"].into_iter().chain(COUNTS).map(String::from).collect();
        let rows = [(titles, String::new())].into_iter().chain(self.jobs.iter().map(row));
        write!(f, "{}{} job(s)", table(&Vec::from_iter(rows), 2), count(self.jobs.len()))?;
        let mut tally = BTreeMap::new();
        self.jobs.iter().for_each(|job| *tally.entry(job.state).or_insert(0) += 1);
        tally.into_iter().enumerate().try_for_each(|(at, (state, jobs))| {
            write!(f, "{} {} {state}", if at == 0 { ":" } else { "," }, count(jobs))
        })
    }
}

impl Overview {
    /// The table for a spreadsheet, with the columns named as a job's fields.
    ///
    /// No text can pass for a formula or a number there: a name that might is given as `./NAME`,
    /// and such a reason follows an apostrophe. Control characters but newlines are escaped.
    pub fn to_csv(&self) -> String {
        let row = |job: &JobSummary| {
            let names = [&job.output.to_string_lossy(), job.input.as_deref().unwrap_or_default()];
            let counts = job.counts().map(|it| it.map_or(String::new(), |it| it.to_string()));
            let reason = text_cell(job.reason.as_deref().unwrap_or_default(), "'");
            let names = names.map(|name| text_cell(name, "./")).into_iter();
            Vec::from_iter(names.chain([job.state.name()]).chain(counts).chain([reason]))
        };
        // Where cells are parted by semicolons, one in a name must not begin a cell.
        let mut writer =
            csv::WriterBuilder::new().quote_style(csv::QuoteStyle::NonNumeric).from_writer(vec![]);
        let titles = ["output", "input", "state"].into_iter().chain(COUNTS).chain(["reason"]);
        for row in [titles.map(String::from).collect()].into_iter().chain(self.jobs.iter().map(row))
        {
            writer.write_record(row).expect("all rows have the same length");
        }
        String::from_utf8(writer.into_inner().expect("it is in memory")).expect("it was text")
    }
}

fn text_cell(text: &str, guard: &str) -> String {
    let text = Vec::from_iter(text.split('\n').map(printable)).join("\n");
    let is_plain =
        text.starts_with(|c: char| c.is_alphabetic() || c == '/') || text.starts_with("../");
    if is_plain || text.is_empty() { text } else { format!("{guard}{text}") }
}
