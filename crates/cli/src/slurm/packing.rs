//! Which runs go into which task. Runs that share a first stage stay together, so no two tasks ever write one folder.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, HashMap},
};

use crate::plan::Run;

/// Runs that have to go together, by name, and their seconds.
pub struct Unit {
    pub runs: Vec<String>,
    pub seconds: f64,
}

/// In the order of their first runs.
pub fn units<'a>(runs: impl IntoIterator<Item = (&'a Run<'a>, f64)>) -> Vec<Unit> {
    let (mut units, mut places) = (Vec::<Unit>::new(), HashMap::new());
    for (run, seconds) in runs {
        let place = *places.entry(run.pretraining.as_ref().unwrap_or(&run.id)).or_insert(units.len());
        units.extend((place == units.len()).then(|| Unit { runs: Vec::new(), seconds: 0.0 }));
        units[place].runs.push(run.id.clone());
        units[place].seconds += seconds;
    }
    units
}

/// As many tasks as keep `lanes` runs going for `least_seconds`, or for as long as the longest unit takes.
pub fn task_count(units: &[Unit], lanes: usize, least_seconds: f64) -> usize {
    let longest = units.iter().map(|unit| unit.seconds).fold(least_seconds, f64::max);
    (units.iter().map(|unit| unit.seconds).sum::<f64>() / (longest * lanes as f64)).ceil() as usize
}

/// The longest first, each to the task that has the least so far. No task is empty.
pub fn pack(mut units: Vec<Unit>, tasks: usize) -> Vec<Vec<String>> {
    units.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    let mut packed = vec![Vec::new(); tasks.max(1).min(units.len())];
    // Seconds sort as their bits do.
    let mut loads = BinaryHeap::from_iter((0..packed.len()).map(|task| Reverse((0, 0, task))));
    for Unit { runs, seconds } in units {
        let Reverse((load, _, task)) = loads.pop().expect("there is a task");
        packed[task].extend(runs);
        loads.push(Reverse(((f64::from_bits(load) + seconds).to_bits(), packed[task].len(), task)));
    }
    packed
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_runs_get_a_task_each_and_short_ones_share() {
        let seconds = [3000.0, 3000.0].into_iter().chain([30.0; 100]);
        let units =
            Vec::from_iter(seconds.enumerate().map(|(run, seconds)| Unit { runs: vec![run.to_string()], seconds }));
        assert_eq!(
            [task_count(&units, 1, 600.0), task_count(&units[2..], 1, 600.0), task_count(&units, 8, 600.0)],
            [3, 5, 1]
        );
        assert_eq!(Vec::from_iter(pack(units, 3).iter().map(Vec::len)), [1, 1, 100]);
    }
}
