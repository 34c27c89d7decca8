//! Named random streams. Each purpose has its own, so turning on mixup leaves the initial weights
//! and the order of the bags alone.

use std::fmt::Display;

use rand::SeedableRng;
pub use rand_chacha::ChaCha8Rng as Rng;

/// A node in a tree of seeds.
#[derive(Debug, Clone, Copy)]
pub struct Key([u8; 32]);

impl Key {
    pub fn new(seed: u64) -> Self {
        Self(blake3::hash(&seed.to_le_bytes()).into())
    }

    pub fn child(self, name: impl Display) -> Self {
        Self(blake3::keyed_hash(&self.0, name.to_string().as_bytes()).into())
    }

    pub fn rng(self) -> Rng {
        Rng::from_seed(self.0)
    }
}
