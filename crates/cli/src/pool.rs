//! Spreads jobs over worker processes.

use std::{
    io::{self, BufRead, BufReader},
    os::unix::process::{CommandExt, ExitStatusExt},
    process::{Child, ChildStdin, ChildStdout, Command, Stdio},
    sync::{
        OnceLock,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
};

use milbench_core::problem::{self, Problem};

use crate::{
    say,
    task::Reached,
    worker::{Answer, Event, Failure, Job, Setup, send},
};

const SIGKILL: i32 = 9;

pub enum Notice<'a> {
    Reached(Reached),
    Ended { failure: Option<&'a str> },
}

pub struct Pool {
    seats: Vec<Seat>,
}

impl Pool {
    /// A worker for each setup that can compute. One that cannot would fail run after run from the shared queue.
    pub fn start(setups: impl Iterator<Item = Setup>) -> problem::Result<Self> {
        let mut pool = Self { seats: setups.map(|setup| Seat { setup, process: None }).collect() };
        let tried = pool.on_every_seat(|seat| (seat.run(&Job::TryDevice, &|_| {}).err(), seat.setup.device));
        let faults = tried
            .into_iter()
            .filter_map(|(fault, device)| Some(format!("a worker cannot compute on {device}: {}", fault?.reason)));
        let faults: Vec<String> = faults.collect();
        pool.seats.retain(|seat| seat.process.is_some());
        if pool.seats.is_empty() {
            let hint = "a GPU must be free and of compute capability 7.5 or later; --device cpu needs none";
            return Err(Problem::new(&faults[0]).hint(hint).into());
        }
        faults.iter().for_each(|fault| say!("Going on with fewer jobs, because {fault}"));
        Ok(pool)
    }

    /// Ends every worker but the first.
    pub fn keep_one(&mut self) {
        self.seats.truncate(1);
    }

    /// Hands out the batches in order, each to one worker, and tells `watch` how each job is doing.
    /// Gives each job's answer, or the reason that it has none, in the order of the jobs' numbers.
    pub fn run(
        &mut self,
        batches: &[Vec<usize>],
        job: impl Fn(usize) -> Job + Sync,
        watch: impl Fn(usize, Notice) + Sync,
    ) -> Vec<Result<Answer, String>> {
        let (next, stopped) = (AtomicUsize::new(0), OnceLock::new());
        let attempt = |seat: &mut Seat, index: usize| {
            if let Some(reason) = stopped.get() {
                return Err(format!("not started, because {reason}"));
            }
            let answer = seat.run(&job(index), &|notice| watch(index, notice));
            answer.map_err(
                |Failure { reason, stops_all }| if stops_all { stopped.get_or_init(|| reason).clone() } else { reason },
            )
        };
        let work = |seat: &mut Seat| {
            let queue = std::iter::from_fn(|| batches.get(next.fetch_add(1, Ordering::Relaxed))).flatten().copied();
            queue.map(|index| (index, attempt(seat, index))).collect::<Vec<_>>()
        };
        let mut finished: Vec<_> = self.on_every_seat(work).into_iter().flatten().collect();
        finished.sort_by_key(|&(index, _)| index);
        finished.into_iter().map(|(_, finished)| finished).collect()
    }

    fn on_every_seat<T: Send>(&mut self, work: impl Fn(&mut Seat) -> T + Sync) -> Vec<T> {
        thread::scope(|scope| {
            let threads: Vec<_> = self.seats.iter_mut().map(|seat| scope.spawn(|| work(seat))).collect();
            threads
                .into_iter()
                .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
                .collect()
        })
    }
}

struct Seat {
    setup: Setup,
    process: Option<Process>,
}

impl Seat {
    fn run(&mut self, job: &Job, watch: &dyn Fn(Notice)) -> Result<Answer, Failure> {
        let process = self.process.take().map_or_else(|| Process::start(&self.setup), Ok);
        let answer = process
            .map_err(|error| Failure::from(format!("no worker process could be started: {error}")))
            .and_then(|mut process| {
                let answer = process.exchange(job, watch).unwrap_or_else(|_| Err(process.cause_of_death().into()));
                // A failure can leave a CUDA context unusable, so the next job gets a new process.
                self.process = answer.is_ok().then_some(process);
                answer
            });
        watch(Notice::Ended { failure: answer.as_ref().err().map(|failure| failure.reason.as_str()) });
        answer
    }
}

struct Process {
    child: Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
}

impl Process {
    fn start(setup: &Setup) -> io::Result<Self> {
        // Linux's link stays valid when the program is rebuilt in the middle of a sweep.
        let program = if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
        let mut command = Command::new(program);
        // Freed memory is kept for 10 s, not 1: a slide-sized step would otherwise fault its pages in anew.
        command.arg0("milbench").arg("worker").env("MIMALLOC_PURGE_DELAY", "10000");
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let (input, output) = child.stdin.take().zip(child.stdout.take()).expect("both are piped");
        let mut process = Self { child, input, output: BufReader::new(output) };
        send(&mut process.input, setup)?;
        Ok(process)
    }

    /// The outer error means that the process is gone.
    fn exchange(&mut self, job: &Job, watch: &dyn Fn(Notice)) -> io::Result<Result<Answer, Failure>> {
        send(&mut self.input, job)?;
        for line in (&mut self.output).lines() {
            let line = line?;
            match serde_json::from_str(&line) {
                Ok(Event::Done(answer)) => return Ok(answer),
                Ok(Event::Reached(reached)) => watch(Notice::Reached(reached)),
                // Some of libtorch's libraries log to standard output.
                Err(_) => say!("{line}"),
            }
        }
        Err(io::ErrorKind::UnexpectedEof.into())
    }

    fn cause_of_death(&mut self) -> String {
        match self.child.wait() {
            Ok(status) if status.signal() == Some(SIGKILL) => {
                "its process was killed, most likely for lack of memory; try fewer --jobs".into()
            }
            Ok(status) => format!("its process ended with {status}"),
            Err(error) => format!("its process was lost: {error}"),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // A worker holds nothing that needs saving, and unloading libtorch in good order is slow.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
