//! The objects that later opcodes can refer back to, by slot.

use std::collections::HashMap;

use anyhow::{Result, ensure};

use super::{DAMAGED, Value};

/// Once objects are being forgotten, how many of the latest can be referred back to for the first time.
pub const RECENT: usize = 1 << 12;

#[derive(Default)]
pub struct Memo {
    /// Every object from before forgetting began.
    early: Vec<Value>,
    /// A ring of the latest, once it has.
    recent: Vec<(usize, Value)>,
    /// Those of the ring that have been referred to, as keys and types are again and again.
    kept: HashMap<usize, Value>,
    pub slots: usize,
}

impl Memo {
    pub fn start_forgetting(&mut self) {
        self.recent = vec![(usize::MAX, Value::Other); RECENT];
    }

    /// Picklers number the slots in order, from 0 or 1.
    pub fn put(&mut self, slot: usize, value: Value) -> Result<()> {
        ensure!((self.slots..=self.slots + 1).contains(&slot), DAMAGED);
        self.slots = slot + 1;
        if self.recent.is_empty() {
            self.early.resize(slot, Value::Other);
            self.early.push(value);
        } else {
            self.recent[slot % RECENT] = (slot, value);
        }
        Ok(())
    }

    pub fn place(&mut self, slot: usize) -> Option<&mut Value> {
        let recent = self.recent.get_mut(slot % RECENT).filter(|(held, _)| *held == slot);
        self.early.get_mut(slot).or(recent.map(|(_, value)| value))
    }

    pub fn get(&mut self, slot: usize) -> Result<Value> {
        ensure!(slot < self.slots, DAMAGED);
        if let Some(value) = self.early.get(slot).or_else(|| self.kept.get(&slot)) {
            return Ok(value.clone());
        }
        let Some(value) = self.place(slot).cloned() else { return Ok(Value::Forgotten) };
        self.kept.insert(slot, value.clone());
        Ok(value)
    }
}
