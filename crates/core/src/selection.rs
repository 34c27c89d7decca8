//! Which epochs and variants are reported. Validation results are all that these rules are given.

use std::cmp::Ordering;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How well a model did on the validation slides.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Validation {
    pub auc: f64,
    pub nll: f64,
}

impl Validation {
    /// Orders the better result first: higher AUC, then lower NLL, since small validation sets often tie.
    pub fn best_first(&self, other: &Self) -> Ordering {
        other.auc.total_cmp(&self.auc).then(self.nll.total_cmp(&other.nll))
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Select {
    /// The epochs with the highest validation AUC.
    #[default]
    Auc,
    /// Those with the lowest validation NLL.
    #[serde(alias = "nll")]
    Loss,
    /// The last one alone. Any `patience` watches the NLL.
    Last,
}

impl Select {
    fn best_first(self, a: &Validation, b: &Validation) -> Ordering {
        if self == Self::Auc { a.best_first(b) } else { a.nll.total_cmp(&b.nll) }
    }

    pub fn epochs_since_best(self, epochs: impl ExactSizeIterator<Item = Validation>) -> usize {
        let count = epochs.len();
        epochs.enumerate().min_by(|a, b| self.best_first(&a.1, &b.1)).map_or(0, |(best, _)| count - 1 - best)
    }
}

/// The best entries offered so far, best first. Of equal entries the earlier ranks higher.
pub struct Leaderboard<T> {
    capacity: usize,
    select: Select,
    entries: Vec<(Validation, T)>,
}

impl<T> Leaderboard<T> {
    pub fn new(capacity: usize, select: Select) -> Self {
        Self { capacity, select, entries: Vec::new() }
    }

    /// Calls `entry` only if the result earns a place.
    pub fn offer(&mut self, validation: Validation, entry: impl FnOnce() -> T) {
        let stays_ahead = |held| self.select != Select::Last && self.select.best_first(held, &validation).is_le();
        let place = self.entries.iter().take_while(|(held, _)| stays_ahead(held)).count();
        if place < self.capacity {
            self.entries.truncate(self.capacity - 1);
            self.entries.insert(place, (validation, entry()));
        }
    }

    pub fn entries(&self) -> &[(Validation, T)] {
        &self.entries
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ties_go_to_the_lower_nll_then_to_the_earlier_entry() {
        let mut board = Leaderboard::new(3, Select::Auc);
        for (epoch, (auc, nll)) in [(0.8, 0.5), (0.8, 0.4), (0.7, 0.1), (0.8, 0.5), (0.8, 0.5)].into_iter().enumerate()
        {
            board.offer(Validation { auc, nll }, || epoch);
        }
        assert_eq!(board.entries().iter().map(|&(_, epoch)| epoch).collect::<Vec<_>>(), [1, 0, 3]);
    }
}
