//! The `milbench` program.

mod args;
mod builtin;
mod catalogue;
mod census;
mod check;
mod claims;
mod cohort;
mod compute;
mod crew;
mod ensemble;
mod extract;
mod files;
mod forecast;
mod heatmap;
mod identity;
mod init;
mod inputs;
mod limits;
mod output;
mod plan;
mod pool;
mod predict;
mod process;
mod progress;
mod provenance;
mod queue;
mod replay;
mod run;
mod runs;
mod slides;
mod slurm;
mod sweep;
mod table;
mod task;
mod version;
mod worker;

use std::{any::Any, panic, process::ExitCode};

use clap::{CommandFactory, Parser, error::ErrorKind};
use milbench_core::{problem::Problems, spec};
use milbench_nn::models::Registry;

use crate::{
    args::{Args, Command},
    builtin::Kind,
};

/// The input is wrong, and nothing was trained. clap uses the same status.
const BAD_INPUT: u8 = 2;

/// `eprintln!` that carries on if nobody is listening, so that a closed terminal does not lose a sweep.
#[macro_export]
macro_rules! say {
    ($($message:tt)*) => {{
        use std::io::Write;
        let _ = writeln!(std::io::stderr(), $($message)*);
    }};
}

/// To standard output. Files are written whether or not anyone still reads it.
fn print(text: &str) {
    let _ = std::io::Write::write_all(&mut std::io::stdout(), text.as_bytes());
}

fn main() -> ExitCode {
    let command = match Args::try_parse() {
        Err(error) if error.kind() == ErrorKind::DisplayVersion => Command::Version,
        parsed => parsed.unwrap_or_else(|error| error.exit()).command,
    };
    if matches!(command, Command::Worker | Command::Extract(_) | Command::Heatmap(_) | Command::Predict(_)) {
        milbench_nn::allocator::keep_freed_blocks();
    }
    // tch reports libtorch's errors by panicking. They are caught and worded, unless a backtrace is asked for.
    if std::env::var_os("MILBENCH_BACKTRACE").is_none() {
        panic::set_hook(Box::new(|_| {}));
    }
    match panic::catch_unwind(|| carry_out(command)) {
        Ok(Ok(status)) => return status,
        Ok(Err(error)) => match error.downcast::<Problems>() {
            Ok(problems) => {
                say!("{}", problems.to_string().trim_end());
                return BAD_INPUT.into();
            }
            Err(error) => say!("error: {error:#}"),
        },
        Err(panic) => say!("error: a fault in milbench: {}\n  hint: please report it", panic_message(&*panic)),
    }
    ExitCode::FAILURE
}

fn carry_out(command: Command) -> anyhow::Result<ExitCode> {
    if !matches!(command, Command::Version) {
        milbench_nn::library::check()?;
    }
    match command {
        Command::Run(args) => run::run(&args),
        Command::Check(args) => check::check(&args),
        Command::Splits(args) => check::splits(&args),
        Command::Report(args) => output::report(&args),
        Command::Predict(args) => predict::predict(&args),
        Command::Export(args) => ensemble::export(&args),
        Command::Heatmap(args) => heatmap::heatmap(&args),
        Command::Extract(args) => extract::extract(&args),
        Command::Runs(args) => runs::runs(&args),
        Command::Schema { of } => {
            let schema = if of == Kind::Cohort { spec::cohort_schema() } else { spec::experiment_schema(&Registry) };
            print(&format!("{schema:#}\n"));
            Ok(ExitCode::SUCCESS)
        }
        Command::Methods => {
            print(&catalogue::text());
            Ok(ExitCode::SUCCESS)
        }
        Command::Init(args) => init::init(&args),
        Command::Status(args) => slurm::status::status(&args),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Args::command(), "milbench", &mut script);
            print(&String::from_utf8_lossy(&script));
            Ok(ExitCode::SUCCESS)
        }
        Command::Version => Ok(version::show().map(|()| ExitCode::SUCCESS)?),
        Command::Worker => worker::serve().map(|()| ExitCode::SUCCESS),
    }
}

/// A panic's message, less tch's wrapping and libtorch's stack trace.
fn panic_message(panic: &(dyn Any + Send)) -> String {
    let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    let message = message.unwrap_or("unknown cause");
    match message.split_once("Torch(\"") {
        Some((_, quoted)) => {
            format!("libtorch: {}", quoted.split("\\n").next().unwrap_or_default().trim_end_matches("\")"))
        }
        None => message.to_owned(),
    }
}
