//! Progress on standard error: a bar on a terminal, and timestamped lines elsewhere.

use std::io::{IsTerminal, Write, stderr};
use std::time::{Duration, Instant, SystemTime};

use crate::{Event, Progress, Stage, Warning};
use indicatif::{HumanCount, HumanDuration, ProgressBar, ProgressStyle};

use super::tables::number;

/// Time between progress lines in a log.
const LINE_INTERVAL: Duration = Duration::from_secs(10);
/// Time between redraws of the bar.
const BAR_INTERVAL: Duration = Duration::from_millis(100);

pub struct Reporter {
    quiet: bool,
    terminal: bool,
    bar: Option<ProgressBar>,
    pass: Option<Pass>,
    /// When progress was last shown, or the job began.
    shown: Instant,
    /// The warnings that have been shown.
    pub warnings: Vec<Warning>,
}

/// The first progress report of the current pass, from which its rate is measured.
struct Pass {
    stage: Stage,
    rows: u64,
    at: Instant,
}

impl Reporter {
    pub fn new(quiet: bool) -> Self {
        Self {
            quiet,
            terminal: stderr().is_terminal(),
            bar: None,
            pass: None,
            shown: Instant::now(),
            warnings: Vec::new(),
        }
    }

    pub fn event(&mut self, event: Event) {
        match event {
            Event::Progress(progress) if !self.quiet => self.progress(progress),
            Event::Epoch(epoch) => {
                let validation = (epoch.validation_loss)
                    .map_or(String::new(), |loss| format!(", validation loss {}", number(loss)));
                self.note(&format!(
                    "epoch {}: loss {}{validation}",
                    epoch.number,
                    number(epoch.train_loss)
                ));
            }
            Event::Note(note) => self.note(&note),
            Event::Warning(warning) => {
                self.line(&format!("warning: {warning} [{}]", warning.code.name()));
                self.warnings.push(warning);
            }
            _ => {}
        }
    }

    pub fn note(&mut self, text: &str) {
        if !self.quiet {
            self.line(text);
        }
    }

    /// Writes a line to standard error. Failures are ignored, so a bad log can't end a run.
    pub fn line(&mut self, text: &str) {
        self.clear();
        let _ = match self.terminal {
            true => writeln!(stderr(), "{text}"),
            false => writeln!(
                stderr(),
                "{} {text}",
                humantime::format_rfc3339_seconds(SystemTime::now())
            ),
        };
    }

    pub fn clear(&mut self) {
        if let Some(bar) = self.bar.take() {
            bar.finish_and_clear();
        }
    }

    fn progress(&mut self, progress: Progress) {
        let Progress { stage, rows, total_rows, loss, .. } = progress;
        let is_same =
            |pass: &&Pass| pass.stage == stage && (pass.rows < rows || stage == Stage::Solving);
        let Some(pass) = self.pass.as_ref().filter(is_same) else {
            self.pass = Some(Pass { stage, rows, at: Instant::now() });
            return;
        };
        if self.shown.elapsed() < if self.terminal { BAR_INTERVAL } else { LINE_INTERVAL } {
            return;
        }
        self.shown = Instant::now();
        if stage == Stage::Solving {
            let status = format!("solving: {:#} so far", HumanDuration(pass.at.elapsed()));
            return self.show(status, None);
        }
        let rate = (rows - pass.rows) as f64 / pass.at.elapsed().as_secs_f64().max(1e-6);
        let left =
            HumanDuration(Duration::from_secs_f64(total_rows.saturating_sub(rows) as f64 / rate));
        let loss = loss.map_or(String::new(), |loss| format!(", loss {}", number(loss)));
        let status = format!("{} rows/s{loss}, {left:#} left", HumanCount(rate as u64));
        let name = match stage {
            Stage::Epoch(number) => format!("epoch {number}"),
            Stage::Parsing => "parsing".to_owned(),
            Stage::Preparing => "preparing".to_owned(),
            Stage::Validating => "validating".to_owned(),
            _ => "scoring".to_owned(),
        };
        match self.terminal {
            true => self.show(format!("{name}: {status}"), Some((rows, total_rows))),
            false => self.show(format!("{name}: {}%, {status}", 100 * rows / total_rows), None),
        }
    }

    /// Shows a status, on a terminal beside the bar, which it moves to `rows` out of a total.
    fn show(&mut self, status: String, rows: Option<(u64, u64)>) {
        if !self.terminal {
            return self.line(&status);
        }
        let bar = self.bar.get_or_insert_with(|| {
            let style = ProgressStyle::with_template("{bar:20} {percent:>3}% {wide_msg}");
            ProgressBar::no_length().with_style(style.expect("the template is well formed"))
        });
        if let Some((rows, total_rows)) = rows {
            bar.update(|state| {
                state.set_len(total_rows);
                state.set_pos(rows);
            });
        }
        bar.set_message(status);
    }
}
