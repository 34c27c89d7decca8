//! Which slides must stay on one side of every split: a patient's, a site's if asked, and identical bags.

use std::{collections::HashMap, hash::Hash};

/// Disjoint sets of slides.
pub struct Groups {
    parent: Vec<usize>,
}

impl Groups {
    pub fn new(slides: usize) -> Self {
        Self { parent: (0..slides).collect() }
    }

    /// Joins the slides that have equal keys.
    pub fn join_by<K: Hash + Eq>(&mut self, keys: impl Iterator<Item = K>) {
        let mut first_with = HashMap::new();
        for (slide, key) in keys.enumerate() {
            self.join(slide, *first_with.entry(key).or_insert(slide));
        }
    }

    pub fn join(&mut self, a: usize, b: usize) {
        let (a, b) = (self.of(a), self.of(b));
        self.parent[a.max(b)] = a.min(b);
    }

    /// The first slide of the group.
    pub fn of(&mut self, mut slide: usize) -> usize {
        while self.parent[slide] != slide {
            self.parent[slide] = self.parent[self.parent[slide]];
            slide = self.parent[slide];
        }
        slide
    }
}
