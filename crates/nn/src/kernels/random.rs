//! Operations that draw a number for each value. A draw is a keyed hash of the value's place, so the backward pass
//! makes it again instead of keeping it.

use tch::Tensor;

use super::{
    elementwise::map,
    isa::{self, Words},
    lanes::{Lanes, all, word},
    matrix::{Matrix, blank, by_rows},
    simd,
};
use crate::shim::differentiable;

/// MurmurHash3's finaliser, once for each key.
#[inline]
#[simd]
fn hash(mut places: Words, keys: [u32; 2]) -> Words {
    for key in keys {
        places = isa::xor(places, word(key));
        places = isa::mul_words(isa::xor(places, isa::shift_right(places, word(16))), word(0x85eb_ca6b));
        places = isa::mul_words(isa::xor(places, isa::shift_right(places, word(13))), word(0xc2b2_ae35));
    }
    places
}

#[inline]
#[simd]
fn starting_at(place: usize) -> Words {
    isa::add_words(word(place as u32), isa::counting())
}

#[derive(Clone, Copy)]
struct Dropout {
    threshold: u32,
    gain: f32,
    keys: [u32; 2],
}

impl Dropout {
    fn new(rate: f64, keys: [u32; 2]) -> Self {
        Self {
            threshold: (rate * 2f64.powi(32)) as u32,
            gain: if rate < 1.0 { (1.0 - rate).recip() as f32 } else { 0.0 },
            keys,
        }
    }

    #[inline]
    #[simd]
    fn factors(self, place: usize) -> Lanes {
        if self.threshold == 0 {
            return all(self.gain);
        }
        all(self.gain).or_else(isa::at_least(hash(starting_at(place), self.keys), word(self.threshold)), all(0.0))
    }
}

#[simd]
pub fn dropout(x: &Tensor, rate: f64, residual: Option<&Tensor>, keys: [u32; 2]) -> Tensor {
    let dropout = Dropout::new(rate, keys);
    let masked = move |x: &Tensor| map([x], |place, [x]| [x * dropout.factors(place)]);
    let [output] = match residual {
        Some(residual) => map([x, residual], |place, [x, residual]| [x.mul_add(dropout.factors(place), residual)]),
        None => masked(x),
    };
    differentiable(output, &[Some(x), residual], move |incoming| {
        let [of_x] = masked(&incoming);
        [Some(of_x), Some(incoming)]
    })
}

#[simd]
pub fn relu(x: &Tensor, rate: f64, keys: [u32; 2]) -> Tensor {
    let dropout = Dropout::new(rate, keys);
    let [output] = map([x], |place, [x]| [all(0.0).max(x) * dropout.factors(place)]);
    let kept = output.detach();
    differentiable(output, &[Some(x)], move |incoming| {
        let passed = |_, [incoming, output]: [Lanes; 2]| {
            [(incoming * all(dropout.gain)).or_else(output.exceeds(all(0.0)), all(0.0))]
        };
        map([&incoming, &kept], passed).map(Some)
    })
}

#[simd]
pub fn tanh_gate(x: &Tensor, gate: &Tensor, rate: f64, keys: [u32; 2]) -> Tensor {
    let (dropout, kept) = (Dropout::new(rate, keys), [x, gate].map(Tensor::shallow_clone));
    let [output] = map([x, gate], |place, [x, gate]| [x.tanh() * gate.sigmoid() * dropout.factors(place)]);
    differentiable(output, &[Some(x), Some(gate)], move |incoming| {
        let gradients = map([&incoming, &kept[0], &kept[1]], |place, [incoming, x, gate]| {
            let (t, s) = (x.tanh(), gate.sigmoid());
            let of_tanh = incoming * dropout.factors(place) * s;
            [of_tanh * (all(1.0) - t * t), of_tanh * t * (all(1.0) - s)]
        });
        gradients.map(Some)
    })
}

#[simd]
pub fn blend_rows(x: &Tensor, pairs: &[[i64; 2]], by_value: bool, keys: [u32; 2]) -> Tensor {
    let x = by_rows(x);
    let x = Matrix::of(&x);
    let output = blank(&[pairs.len(), x.columns]);
    for (row, out) in Matrix::of(&output).each_row().enumerate() {
        let [from, to] = pairs[row].map(|patch| x.row(patch as usize));
        pairs.get(row + 1).into_iter().flatten().for_each(|&next| x.row(next as usize).prefetch(0));
        out.write(|at| {
            let bits = hash(if by_value { starting_at(row * out.len + at) } else { word(row as u32) }, keys);
            // As the fraction of a float from 1 to 2.
            let weight =
                Lanes(isa::from_bits(isa::xor(isa::shift_right(bits, word(9)), word(1f32.to_bits())))) - all(1.0);
            weight.mul_add(to.get(at) - from.get(at), from.get(at))
        });
    }
    output
}
