//! Clusters of a bag's patches, which are found once for each training slide.

use std::{cell::RefCell, collections::HashMap, rc::Rc};

use milbench_core::random::{Key, Rng};
use tch::Tensor;

use super::Labelled;
use crate::ops;

/// What is kept of each slide. It follows from the run and the slide alone, so a resumed run finds the same.
pub struct PerSlide<T> {
    key: Key,
    known: RefCell<HashMap<usize, Rc<T>>>,
}

impl<T> PerSlide<T> {
    pub fn new(key: Key) -> Self {
        Self { key, known: RefCell::default() }
    }

    pub fn get(&self, slide: &Labelled, find: impl FnOnce(&Tensor, &mut Rng) -> T) -> Rc<T> {
        // Its place in the cohort would move with the test slides.
        let find = || Rc::new(find(slide.bag.rows(), &mut self.key.child(slide.bag.patches() as usize).rng()));
        self.known.borrow_mut().entry(slide.example.slide).or_insert_with(find).clone()
    }
}

/// Each row at length 1, or 0.
pub fn unit(rows: &Tensor) -> Tensor {
    rows / rows.norm_scalaropt_dim(2, 1, true).clamp_min(1e-12)
}

/// The patches of each cluster that has any, in stored order.
pub type Clusters = Vec<Vec<i64>>;

/// From each patch's cluster.
pub fn grouped(assignment: &Tensor) -> Clusters {
    let assignment = Vec::<i64>::try_from(assignment).expect("indices");
    let mut clusters = vec![Vec::new(); assignment.iter().max().map_or(0, |&last| last as usize + 1)];
    assignment.iter().zip(0..).for_each(|(&cluster, patch)| clusters[cluster as usize].push(patch));
    clusters.retain(|patches| !patches.is_empty());
    clusters
}

/// Each patch to the cluster of its highest score in `[clusters, patches]`.
pub fn by_score(scores: &Tensor) -> Clusters {
    grouped(&ops::top_rows(scores))
}

pub fn means(rows: &Tensor, clusters: &Clusters) -> Tensor {
    let patches = ops::rows(rows) as usize;
    let mut weights = vec![0f32; clusters.len() * patches];
    for (members, weights) in clusters.iter().zip(weights.chunks_mut(patches)) {
        members.iter().for_each(|&patch| weights[patch as usize] = (members.len() as f32).recip());
    }
    ops::matmul(&ops::upload(&weights, rows.device()).view([-1, patches as i64]), rows)
}

/// Lloyd's iterations, where `assign` gives the clusters of some means. Once nothing moves, nothing will.
pub fn refine(
    rows: &Tensor,
    mut clusters: Clusters,
    iterations: u32,
    assign: impl Fn(&Tensor) -> Clusters,
) -> Clusters {
    for _ in 0..iterations {
        let next = assign(&means(rows, &clusters));
        if std::mem::replace(&mut clusters, next) == clusters {
            break;
        }
    }
    clusters
}
