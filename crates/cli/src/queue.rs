//! Which job takes which seat, and when: the longest first, as far as memory allows.
//!
//! That alone can leave seats idle at the end, as five equal runs do on two cores. So once a waiting job has become
//! the one that everything would wait for, the running job with the least left makes way for it.

use std::{cmp::Reverse, collections::BTreeSet};

/// A pause costs a checkpoint, so it has to bring a job forward by this many seconds.
const WORTH_A_PAUSE: f64 = 2.0;

#[derive(Debug, Clone, Copy)]
pub struct Demand {
    pub seconds: f64,
    pub bytes: u64,
    /// The share of those seconds that is known to be in the store.
    pub done: f64,
    /// A job that has to be this share of its way first.
    pub after: Option<(usize, f64)>,
}

pub struct Queue<'a> {
    demands: &'a [Demand],
    /// The share of each job that is done.
    done: Vec<f64>,
    seconds_left: f64,
    /// By the bits of the seconds left, which sort as the seconds do.
    waiting: BTreeSet<(Reverse<u64>, usize)>,
    /// Each seat's memory, by its place in `memories`, and its job.
    seats: Vec<(usize, Option<usize>)>,
    memories: &'a [u64],
    pausing: Option<usize>,
    /// Seats that take no further job.
    closed: BTreeSet<usize>,
}

impl<'a> Queue<'a> {
    /// Of these `jobs` alone. Each of the `seats` draws on one of the `memories`.
    pub fn new(demands: &'a [Demand], jobs: &[usize], seats: &[usize], memories: &'a [u64]) -> Self {
        let seats = seats.iter().map(|&memory| (memory, None)).collect();
        let (done, waiting) = (vec![1.0; demands.len()], BTreeSet::new());
        let mut queue =
            Self { demands, done, seconds_left: 0.0, waiting, seats, memories, pausing: None, closed: BTreeSet::new() };
        for &job in jobs {
            queue.advance(job, demands[job].done);
            queue.waiting.insert(queue.rank(job));
        }
        queue
    }

    fn left(&self, job: usize) -> f64 {
        self.demands[job].seconds * (1.0 - self.done[job])
    }

    fn rank(&self, job: usize) -> (Reverse<u64>, usize) {
        (Reverse(self.left(job).to_bits()), job)
    }

    fn running(&self) -> impl Iterator<Item = (usize, usize)> {
        self.seats.iter().filter_map(|&(memory, job)| Some((memory, job?)))
    }

    fn ready(&self) -> impl Iterator<Item = usize> {
        let is_ready = |&job: &usize| self.demands[job].after.is_none_or(|(first, share)| self.done[first] >= share);
        self.waiting.iter().map(|&(_, job)| job).filter(is_ready)
    }

    /// A job always fits an empty memory: its demand is only an estimate.
    fn fits(&self, job: usize, memory: usize, leaving: Option<usize>) -> bool {
        let others = self.running().filter(|&(theirs, other)| theirs == memory && Some(other) != leaving);
        let taken = others.map(|(_, other)| self.demands[other].bytes).reduce(u64::saturating_add);
        taken.is_none_or(|taken| taken.saturating_add(self.demands[job].bytes) <= self.memories[memory])
    }

    /// A seat, and the job that it takes now.
    pub fn start(&mut self) -> Option<(usize, usize)> {
        let load = |memory: usize| self.running().filter(|&(theirs, _)| theirs == memory).count();
        let first_free = |memory: usize| {
            (0..self.seats.len()).find(|seat| self.seats[*seat] == (memory, None) && !self.closed.contains(seat))
        };
        let mut free = Vec::from_iter((0..self.memories.len()).filter_map(first_free));
        free.sort_by_key(|&seat| load(self.seats[seat].0));
        let place = |job: usize| Some((*free.iter().find(|&&seat| self.fits(job, self.seats[seat].0, None))?, job));
        let (seat, job) = if free.is_empty() { None } else { self.ready().find_map(place) }?;
        self.waiting.remove(&self.rank(job));
        self.seats[seat].1 = Some(job);
        Some((seat, job))
    }

    /// A seat whose job should pause now.
    pub fn pause(&mut self) -> Option<usize> {
        if self.pausing.is_some() || self.running().count() < self.seats.len() || self.seats.len() == 1 {
            return None;
        }
        let (even_share, next) = (self.seconds_left / self.seats.len() as f64, self.ready().next()?);
        let (memory, shortest) = self.running().min_by(|a, b| self.left(a.1).total_cmp(&self.left(b.1)))?;
        let pays = self.left(next) >= even_share
            && self.left(shortest) > WORTH_A_PAUSE
            && self.left(shortest) + WORTH_A_PAUSE < self.left(next);
        self.pausing = (pays && self.fits(next, memory, Some(shortest))).then_some(shortest);
        self.seats.iter().position(|&(_, job)| job == self.pausing)
    }

    /// For a job that is not waiting.
    pub fn advance(&mut self, job: usize, share: f64) {
        self.seconds_left -= self.left(job);
        self.done[job] = share.clamp(0.0, 1.0);
        self.seconds_left += self.left(job);
    }

    pub fn job_of(&self, seat: usize) -> Option<usize> {
        self.seats[seat].1
    }

    /// Frees a seat. Its job waits again, unless it is over.
    pub fn leave(&mut self, seat: usize, is_over: bool) {
        let job = self.seats[seat].1.take().expect("the seat has a job");
        self.pausing.take_if(|pausing| *pausing == job);
        if is_over {
            self.advance(job, 1.0);
        } else {
            self.waiting.insert(self.rank(job));
        }
    }

    pub fn close(&mut self, seat: usize) {
        self.closed.insert(seat);
    }

    pub fn is_idle(&self) -> bool {
        self.running().next().is_none()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Played {
        seconds: u32,
        pauses: usize,
        /// When each job began.
        starts: Vec<u32>,
        most_bytes: u64,
    }

    /// In steps of a second, on seats that share 10 bytes.
    fn play(demands: &[Demand], seats: usize) -> Played {
        let jobs = Vec::from_iter(0..demands.len());
        let (mut queue, mut spent) = (Queue::new(demands, &jobs, &vec![0; seats], &[10]), vec![0.0; jobs.len()]);
        let mut played = Played { seconds: 0, pauses: 0, starts: vec![u32::MAX; jobs.len()], most_bytes: 0 };
        loop {
            while let Some((_, job)) = queue.start() {
                played.starts[job] = played.starts[job].min(played.seconds);
            }
            if queue.is_idle() {
                assert!(demands.iter().zip(spent).all(|(demand, spent)| demand.seconds == spent));
                return played;
            }
            played.most_bytes = played.most_bytes.max(queue.running().map(|(_, job)| demands[job].bytes).sum());
            played.seconds += 1;
            for seat in 0..seats {
                let Some(job) = queue.job_of(seat) else { continue };
                spent[job] += 1.0;
                queue.advance(job, spent[job] / demands[job].seconds);
                if spent[job] == demands[job].seconds {
                    queue.leave(seat, true);
                }
            }
            while queue
                .start()
                .inspect(|&(_, job)| played.starts[job] = played.starts[job].min(played.seconds))
                .is_some()
            {}
            if let Some(seat) = queue.pause() {
                played.pauses += 1;
                queue.leave(seat, false);
            }
        }
    }

    fn jobs(each: &[(u32, u64)]) -> Vec<Demand> {
        each.iter().map(|&(seconds, bytes)| Demand { seconds: seconds.into(), bytes, done: 0.0, after: None }).collect()
    }

    #[test]
    fn the_longest_go_first_and_need_no_pause_if_short_ones_fill_the_end() {
        let played = play(&jobs(&[(10, 0), (100, 0), (40, 0), (50, 0)]), 2);
        assert_eq!((played.starts, played.seconds, played.pauses), (vec![90, 0, 50, 0], 100, 0));
    }

    #[test]
    fn equal_runs_end_together_after_few_pauses() {
        for (runs, seats) in [(3, 2), (5, 2), (5, 4), (50, 16), (17, 16)] {
            let played = play(&jobs(&vec![(800, 0); runs]), seats);
            let best = (800 * runs / seats) as u32;
            assert!(played.seconds <= best + best / 50, "{runs} on {seats}: {} s", played.seconds);
            assert!(played.pauses <= 4 * seats, "{runs} on {seats}: {} pauses", played.pauses);
        }
    }

    #[test]
    fn large_jobs_take_turns_while_small_ones_fill_the_seats() {
        let played = play(&jobs(&[(30, 7), (30, 7), (20, 1), (20, 1), (20, 1)]), 3);
        assert_eq!((played.starts, played.most_bytes), (vec![0, 30, 0, 0, 20], 9));
        let played = play(&jobs(&[(5, 99), (4, 1)]), 2);
        assert_eq!(played.starts, [0, 5], "a job that is too large runs alone");
    }

    #[test]
    fn devices_are_filled_evenly_and_a_closed_seat_takes_nothing() {
        let demands = jobs(&[(9, 1); 5]);
        let mut queue = Queue::new(&demands, &[0, 1, 2, 3, 4], &[0, 0, 1, 1], &[10, 10]);
        queue.close(3);
        assert_eq!(Vec::from_iter(std::iter::from_fn(|| queue.start())), [(0, 0), (2, 1), (1, 2)]);
    }

    #[test]
    fn a_variant_starts_when_its_first_stage_is_there() {
        let mut demands = jobs(&[(100, 0), (50, 0)]);
        demands[1].after = Some((0, 0.5));
        assert_eq!(play(&demands, 2).starts, [0, 50]);
    }
}
