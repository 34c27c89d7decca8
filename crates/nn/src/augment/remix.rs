//! ReMix. Yang et al., "ReMix: A General and Efficient Framework for Multiple Instance Learning based Whole Slide
//! Image Classification", MICCAI 2022.
//!
//! ```text
//! reduce   k-means on the patches' directions; the bag becomes its clusters' means, the prototypes
//! mix      for each prototype u, with w the nearest of a bag of the same class and λ ~ U(0, 1), by chance:
//!          replace u by w;  append w;  append (1 − λ) u + λ w;  append u + λ δ, δ ~ N(0, covariance of w's cluster)
//! ```
//!
//! δ is `Σ ε_i (x_i − w) / √(n − 1)` over the cluster's n patches with ε_i ~ N(0, 1), which needs no covariance matrix.

use milbench_core::{
    random::{Key, Rng},
    run::Example,
    spec::{self, ReMixMode},
};
use rand::RngExt;
use rand_distr::StandardNormal;
use tch::Tensor;

use super::{
    Augmentation, Classes, Labelled, Partner, Step,
    clusters::{self, Clusters, PerSlide},
};
use crate::{bag::Bag, batch::Lesson, model::Pass, network::Network, ops};

const ITERATIONS: u32 = 20;

pub struct Reduced {
    clusters: Clusters,
    /// On the host: there are too few for a device.
    pub prototypes: Vec<Vec<f32>>,
}

pub fn reduce(bag: &Tensor, count: usize, rng: &mut Rng) -> Reduced {
    let (directions, patches) = (clusters::unit(bag), ops::rows(bag) as usize);
    let nearest = |centres: &Tensor| {
        clusters::by_score(
            &(ops::linear(centres, &directions, None) - centres.square().sum_dim_intlist(1, true, None) / 2.0),
        )
    };
    let first =
        Vec::from_iter(rand::seq::index::sample(rng, patches, count.min(patches)).into_iter().map(|row| row as i64));
    let first = nearest(&directions.index_select(0, &ops::upload(&first, bag.device())));
    let clusters = clusters::refine(&directions, first, ITERATIONS, nearest);
    Reduced { prototypes: clusters::means(bag, &clusters).try_into().expect("a matrix"), clusters }
}

impl Reduced {
    fn nearest(&self, to: &[f32]) -> usize {
        let distance = |prototype: &Vec<f32>| prototype.iter().zip(to).map(|(a, b)| (a - b) * (a - b)).sum::<f32>();
        let distances = self.prototypes.iter().map(distance).enumerate();
        distances.min_by(|a, b| a.1.total_cmp(&b.1)).expect("a bag has a patch").0
    }

    /// δ. Centring the ε does what centring the patches would.
    fn shift(&self, bag: &Tensor, cluster: usize, rng: &mut Rng) -> Vec<f32> {
        let members = &self.clusters[cluster];
        let noise = Vec::from_iter(members.iter().map(|_| rng.sample::<f32, _>(StandardNormal)));
        let (mean, spread) =
            (noise.iter().sum::<f32>() / noise.len() as f32, (noise.len() as f32 - 1.0).max(1.0).sqrt());
        let weights = ops::upload(&Vec::from_iter(noise.iter().map(|each| (each - mean) / spread)), bag.device());
        let patches = bag.index_select(0, &ops::upload(members, bag.device()));
        ops::matmul(&weights.unsqueeze(0), &patches).view(-1).try_into().expect("a vector")
    }
}

/// The rows of the new bag. `partner_bag` is read only for a δ.
pub fn mix(
    own: &Reduced,
    (partner, partner_bag): (&Reduced, &Bag),
    lambda: f32,
    options: spec::ReMix,
    rng: &mut Rng,
) -> Vec<Vec<f32>> {
    let mut rows = own.prototypes.clone();
    for place in 0..rows.len() {
        let cluster = partner.nearest(&rows[place]);
        let w = &partner.prototypes[cluster];
        let does =
            |mode, rng: &mut Rng| [mode, ReMixMode::Joint].contains(&options.mode) && rng.random_bool(options.chance());
        if does(ReMixMode::Replace, rng) {
            rows[place].clone_from(w);
        }
        if does(ReMixMode::Append, rng) {
            rows.push(w.clone());
        }
        if does(ReMixMode::Interpolate, rng) {
            rows.push(rows[place].iter().zip(w).map(|(u, w)| u + lambda * (w - u)).collect());
        }
        if does(ReMixMode::Cov, rng) {
            let shift = partner.shift(partner_bag.rows(), cluster, rng);
            rows.push(rows[place].iter().zip(shift).map(|(u, delta)| u + lambda * delta).collect());
        }
    }
    rows
}

pub(super) struct ReMix {
    options: spec::ReMix,
    classes: Classes,
    reduced: PerSlide<Reduced>,
}

impl ReMix {
    pub fn new(options: spec::ReMix, train: &[Example], key: Key) -> Self {
        Self { options, classes: Classes::of(train), reduced: PerSlide::new(key) }
    }
}

impl Augmentation for ReMix {
    fn partner(&self, example: Example, _: u32, rng: &mut Rng) -> Option<Partner> {
        (self.options.mode != ReMixMode::Reduce)
            .then(|| Partner { example: self.classes.alike(example, rng), lambda: rng.random() })
    }

    fn lesson<'a>(&self, Step { own, partner }: Step<'a>, _: &Network, pass: &mut Pass) -> Lesson<'a> {
        let reduced = |slide: &Labelled| {
            self.reduced.get(slide, |bag, rng| reduce(bag, self.options.prototypes.get() as usize, rng))
        };
        let rows = match partner {
            Some((partner, lambda)) => {
                mix(&reduced(&own), (&reduced(&partner), &partner.bag), lambda as f32, self.options, pass.rng())
            }
            None => reduced(&own).prototypes.clone(),
        };
        let bag = ops::upload(&rows.concat(), own.target.distribution.device()).view([rows.len() as i64, -1]);
        Lesson::new(&bag, own.target)
    }
}

#[cfg(test)]
mod tests {
    use milbench_core::spec::Rate;

    use super::*;

    fn bag(rows: &[[f32; 2]]) -> (Reduced, Tensor) {
        let bag = Tensor::from_slice2(rows);
        let mut reduced = reduce(&bag, 8, &mut Key::new(0).rng());
        reduced.clusters.sort();
        (Reduced { prototypes: clusters::means(&bag, &reduced.clusters).try_into().unwrap(), ..reduced }, bag)
    }

    #[test]
    fn patches_cluster_by_direction_and_prototypes_keep_their_length() {
        let rows = Tensor::from_slice2(&[[1f32, 0.1], [9.0, -0.1], [0.1, 2.0], [5.0, 0.0], [-0.1, 8.0]]);
        for seed in 0..10 {
            let mut prototypes = reduce(&rows, 2, &mut Key::new(seed).rng()).prototypes;
            prototypes.sort_by(|a, b| a[0].total_cmp(&b[0]));
            assert!(
                Tensor::from_slice2(&prototypes).allclose(
                    &Tensor::from_slice2(&[[0f32, 5.0], [5.0, 0.0]]),
                    0.0,
                    1e-5,
                    false
                ),
                "{prototypes:?}"
            );
        }
    }

    #[test]
    fn each_mode_acts_with_the_nearest_prototype() {
        let ((own, _), (partner, patches)) = (bag(&[[4.0, 0.0], [0.0, 4.0]]), bag(&[[0.0, 8.0], [8.0, 0.0]]));
        let ([u, v], [w, x]) = ([[4.0, 0.0], [0.0, 4.0]], [[8.0, 0.0], [0.0, 8.0]]);
        for (mode, rows) in [
            (ReMixMode::Replace, vec![w, x]),
            (ReMixMode::Append, vec![u, v, w, x]),
            (ReMixMode::Interpolate, vec![u, v, [5.0, 0.0], [0.0, 5.0]]),
            (ReMixMode::Cov, vec![u, v, u, v]),
            (ReMixMode::Joint, vec![w, x, w, w, w, x, x, x]),
        ] {
            let options = spec::ReMix { mode, chance: Some(Rate(1.0)), ..Default::default() };
            assert_eq!(
                mix(&own, (&partner, &Bag::from(&patches)), 0.25, options, &mut Key::new(0).rng()),
                rows,
                "{mode:?}"
            );
        }
    }

    #[test]
    fn shifts_have_their_clusters_covariance() {
        let (patches, mut rng) = (Tensor::from_slice2(&[[5f32, 1.0], [7.0, 4.0], [9.0, 4.0]]), Key::new(0).rng());
        let reduced = reduce(&patches, 1, &mut rng);
        let shifts = Tensor::from_slice2(&Vec::from_iter((0..4000).map(|_| reduced.shift(&patches, 0, &mut rng))));
        assert!((shifts.tr().mm(&shifts) / 4000).allclose(
            &Tensor::from_slice2(&[[4f32, 3.0], [3.0, 3.0]]),
            0.08,
            0.0,
            false
        ));
    }
}
