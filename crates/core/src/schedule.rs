//! The learning rate: cosine annealing with warm restarts, constant within an epoch.

use std::f64::consts::PI;

#[derive(Debug, Clone, Copy)]
pub struct WarmRestarts {
    pub lr: f64,
    pub lr_min: f64,
    /// Epochs from one restart to the next.
    pub period: u32,
}

impl WarmRestarts {
    /// The rate of an epoch counted from 0.
    pub fn lr_at(&self, epoch: u32) -> f64 {
        let phase = f64::from(epoch % self.period) / f64::from(self.period);
        self.lr_min + (self.lr - self.lr_min) * (1.0 + (PI * phase).cos()) / 2.0
    }
}
