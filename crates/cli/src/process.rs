//! A worker process, from the side of the command that starts it.

use std::{
    io::{self, BufRead, BufReader},
    os::unix::process::{CommandExt, ExitStatusExt},
    process::{Child, ChildStdin, Command, Stdio},
    thread::{self, JoinHandle},
};

use crate::{
    say,
    worker::{Event, Failure, Order, Remedy, Setup, send},
};

pub struct Process {
    child: Child,
    input: ChildStdin,
    listener: Option<JoinHandle<()>>,
}

impl Process {
    /// `hear` is told of each event, and of `None` when the process is gone.
    pub fn start(setup: &Setup, hear: impl Fn(Option<Event>) + Send + 'static) -> io::Result<Self> {
        // This link stays valid when the program is rebuilt in the middle of a sweep.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("milbench").arg("worker");
        // By default, streams beyond the eighth wait for each other.
        command.env("CUDA_DEVICE_MAX_CONNECTIONS", "32");
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let (input, output) = child.stdin.take().zip(child.stdout.take()).expect("both are piped");
        let listener = thread::spawn(move || {
            for line in BufReader::new(output).lines().map_while(Result::ok) {
                match serde_json::from_str(&line) {
                    Ok(event) => hear(Some(event)),
                    // Some of libtorch's libraries log to standard output.
                    Err(_) => say!("{line}"),
                }
            }
            hear(None);
        });
        let mut process = Self { child, input, listener: Some(listener) };
        // A process that cannot be written to is dead, which the listener reports.
        let _ = send(&mut process.input, setup);
        Ok(process)
    }

    pub fn order(&mut self, order: &Order) {
        let _ = send(&mut self.input, order);
    }

    /// For a process that is gone.
    pub fn cause_of_death(mut self) -> Failure {
        let reason = match self.child.wait() {
            Ok(status) if status.signal() == Some(libc::SIGKILL) => {
                "its process was killed, most likely for lack of memory".into()
            }
            Ok(status) => format!("its process ended with {status}"),
            Err(error) => format!("its process was lost: {error}"),
        };
        Failure { reason, remedy: Remedy::TryAlone }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // A worker holds nothing that needs saving, and unloading libtorch in good order is slow.
        let _ = self.child.kill();
        let _ = self.child.wait();
        let _ = self.listener.take().map(JoinHandle::join);
    }
}
