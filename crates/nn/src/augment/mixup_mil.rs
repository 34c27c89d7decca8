//! MIXUP-MIL, after the abstract of Gadermayr et al., "MixUp-MIL: Novel Data Augmentation for Multiple Instance
//! Learning and a Study on Thyroid Cancer Diagnosis", MICCAI 2023.
//!
//! The bag is rebuilt with as many rows, each `λ ⊙ x_i + (1 − λ) ⊙ x_j` for two of its own patches drawn at random.
//! λ ~ U(0, 1) is drawn for each row (linear), or for each row and feature (multilinear).

use milbench_core::{
    random::Rng,
    spec::{Blend, MixupMil},
};
use rand::RngExt;
use tch::Tensor;

use crate::ops;

pub fn blend(bag: &Tensor, MixupMil { kind, share }: MixupMil, rng: &mut Rng) -> Tensor {
    let patches = ops::rows(bag);
    let pair = |_| {
        let first = rng.random_range(0..patches);
        // A patch that is blended with itself stays as it is.
        [first, if rng.random_bool(share.0) { rng.random_range(0..patches) } else { first }]
    };
    ops::blend_rows(bag, &Vec::from_iter((0..patches).map(pair)), kind == Blend::Multilinear, rng)
}

#[cfg(test)]
mod tests {
    use milbench_core::{random::Key, spec::Rate};

    use super::*;

    #[test]
    fn rows_lie_between_two_patches_with_one_weight_or_one_for_each_feature() {
        let bag = Tensor::arange(2, tch::kind::FLOAT_CPU).view([2, 1]).repeat([2000, 20]);
        for (kind, share) in [(Blend::Linear, 1.0), (Blend::Multilinear, 1.0), (Blend::Multilinear, 0.3)] {
            let rows =
                Vec::<Vec<f32>>::try_from(blend(&bag, MixupMil { kind, share: Rate(share) }, &mut Key::new(0).rng()))
                    .unwrap();
            let mixed = Vec::from_iter(rows.iter().filter(|row| row[0] != 0.0 && row[0] != 1.0));
            assert!(rows.len() == 4000 && (mixed.len() as f64 / 4000.0 - share / 2.0).abs() < 0.03, "{}", mixed.len());
            assert!(mixed.iter().all(|row| (row[0] == row[19]) == (kind == Blend::Linear)));
            for quarter in 0..4 {
                let within =
                    mixed.iter().copied().flatten().filter(|&&weight| (weight * 4.0).floor() == quarter as f32);
                assert!((within.count() as f64 / (20 * mixed.len()) as f64 - 0.25).abs() < 0.03);
            }
        }
        let one = Tensor::from_slice2(&[[0.3f32, 7.0]]);
        assert!(blend(&one, MixupMil::default(), &mut Key::new(0).rng()).equal(&one));
    }
}
