//! The command `man`: one page for all commands and processes.

use clap::{Args, Command};
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};

use super::completions::installed_name;
use super::{Program, exit, print};
use crate::error::Result;
use crate::output::JobState;
use crate::spec::{ImaginedRanks, JobSpec};

type Section = fn(&Man, &mut dyn std::io::Write) -> std::io::Result<()>;

const EXIT_STATUSES: [(u8, &str); 5] = [
    (exit::SUCCESS, "Complete. status and plan exit so whenever they can report."),
    (exit::ERROR, "An error or a refusal. For verify, damage."),
    (exit::USAGE, "A usage error."),
    (JobState::CompleteWithFailures.exit_status(), "Complete and merged, with failed positions."),
    (JobState::Partial.exit_status(), "Stopped early. Run it again, without --overwrite."),
];

impl Program {
    pub(super) fn manual(&self) -> Result<u8> {
        let name = installed_name()?;
        let program = self.command().name(&name).subcommand_value_name("COMMAND");
        let whole = Man::new(program.clone()).title(name.to_uppercase());
        let mut page = Page::default();
        let opening: [Section; 4] = [
            Man::render_title,
            Man::render_name_section,
            Man::render_synopsis_section,
            Man::render_options_section,
        ];
        page.0.extend(opening.map(|section| rendered(&whole, section)));

        page.control("SH", "COMMANDS");
        program.get_subcommands().for_each(|command| page.command(&name, command));

        page.control("SH", "OPTIONS OF RUN AND PLAN");
        let job = JobSpec::augment_args(Command::new("run")).args(super::steps::flags());
        page.bodies(job, &[Man::render_options_section]);

        page.control("SH", "OPTIONS OF PLAN");
        page.bodies(
            ImaginedRanks::augment_args(Command::new("plan")),
            &[Man::render_options_section],
        );

        page.control("SH", "PROCESSES");
        for process in &self.processes {
            page.control("SS", &process.name);
            page.bodies(
                (process.add_flags)(Command::new(&process.name)),
                &[Man::render_description_section, Man::render_options_section],
            );
        }

        page.control("SH", "EXIT STATUS");
        for (status, meaning) in EXIT_STATUSES {
            let mut entry = Roff::new();
            entry.control("TP", []).text([roman(status.to_string())]).text([roman(meaning)]);
            page.0.push_str(&entry.to_roff());
        }
        print(page.0).map(|()| exit::SUCCESS)
    }
}

/// Source text for `man`.
#[derive(Default)]
struct Page(String);

impl Page {
    fn control(&mut self, request: &str, argument: &str) {
        self.0.push_str(&Roff::new().control(request, [argument]).to_roff());
    }

    fn command(&mut self, parent: &str, command: &Command) {
        let words = format!("{parent} {}", command.get_name());
        let shown = match command.get_name() {
            own @ ("run" | "plan") => {
                let output = if own == "run" { " -o OUT.h5" } else { "" };
                Command::new(own.to_owned())
                    .about(command.get_about().cloned().unwrap_or_default())
                    .override_usage(format!("{words} PROCESS [INPUT]{output} [OPTIONS]"))
            }
            _ if command.has_subcommands() => {
                return command.get_subcommands().for_each(|inner| self.command(&words, inner));
            }
            _ => command.clone(),
        };
        self.control("SS", &words);
        self.bodies(
            shown.bin_name(words),
            &[
                Man::render_synopsis_section,
                Man::render_description_section,
                Man::render_options_section,
            ],
        );
    }

    /// Sections of the page that `command` would have to itself, without their headings.
    fn bodies(&mut self, command: Command, sections: &[Section]) {
        let own_page = Man::new(command.disable_help_flag(true));
        for &section in sections {
            for line in rendered(&own_page, section).lines() {
                self.0.extend([if line.starts_with(".SH") { ".PP" } else { line }, "\n"]);
            }
        }
    }
}

fn rendered(page: &Man, section: Section) -> String {
    let mut text = Vec::new();
    section(page, &mut text).expect("writing to memory cannot fail");
    String::from_utf8_lossy(&text).into_owned()
}
