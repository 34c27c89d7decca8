//! Progress with the time remaining: a bar on a terminal, and an occasional plain line in a log.

use std::{
    sync::Mutex,
    time::{Duration, Instant},
};

use indicatif::{ProgressBar, ProgressStyle};

use crate::say;

const STEPS: u64 = 1000;
/// A log gets its first line soon and later ones less often, up to one in ten minutes.
const FIRST_LINE: Duration = Duration::from_secs(5);
const LONGEST_SILENCE: Duration = Duration::from_secs(600);

pub struct Progress {
    doing: &'static str,
    bar: ProgressBar,
    start: Instant,
    /// When a log is due its next line, from the start.
    next_line: Mutex<Duration>,
}

impl Progress {
    pub fn new(doing: &'static str) -> Self {
        let style = ProgressStyle::with_template("{prefix} {bar:30} {wide_msg}").expect("the template is valid");
        let bar = ProgressBar::new(STEPS).with_style(style).with_prefix(doing);
        Self { doing, bar, start: Instant::now(), next_line: Mutex::new(FIRST_LINE) }
    }

    /// `share` is how much of the work is done, from 0 to 1.
    pub fn update(&self, share: f64, detail: &str) {
        let elapsed = self.start.elapsed();
        let remaining = elapsed.as_secs_f64() * (1.0 - share).max(0.0) / share.max(1e-9);
        self.bar.set_position((share * STEPS as f64) as u64);
        self.count(&format!("{:.0}%, {detail}, about {} left", 100.0 * share, duration(remaining)));
    }

    /// For work whose size is not known.
    pub fn count(&self, status: &str) {
        let elapsed = self.start.elapsed();
        if self.bar.is_hidden() {
            let mut next_line = self.next_line.lock().expect("no holder panics");
            if elapsed >= *next_line {
                *next_line = elapsed + (elapsed / 2).clamp(FIRST_LINE, LONGEST_SILENCE);
                say!("{}: {status}", self.doing);
            }
        } else {
            self.bar.set_message(status.to_owned());
        }
    }

    pub fn say(&self, message: &str) {
        self.bar.suspend(|| say!("{message}"));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

pub fn duration(seconds: f64) -> String {
    match seconds.round() as u64 {
        seconds @ ..60 => format!("{seconds} s"),
        seconds @ ..3600 => format!("{} min {} s", seconds / 60, seconds % 60),
        seconds => format!("{} h {} min", seconds / 3600, seconds % 3600 / 60),
    }
}
