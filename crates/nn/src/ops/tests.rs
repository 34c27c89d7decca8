//! Each operation in float32, which takes the kernels where there are any, against its definition in float64.

use milbench_core::{random::Key, spec::Precision};
use rand::{RngExt, seq::IndexedRandom};
use tch::{Kind, Tensor};

use super::*;
use crate::params::Init;

/// The same values with gaps between the rows, or by columns.
fn laid_out(values: &Tensor, layout: usize) -> Tensor {
    match (values.dim(), layout % 3) {
        (2.., 1) => values.constant_pad_nd([1, 2]).narrow(-1, 1, width(values)),
        (2.., 2) => values.transpose(-1, -2).contiguous().transpose(-1, -2),
        _ => values.shallow_clone(),
    }
}

/// Compares the result and every gradient, in both precisions.
#[track_caller]
fn check(shapes: &[&[i64]], layout: usize, operation: impl Fn(&[Tensor]) -> Tensor) {
    crate::kernels::start_threads(3);
    let evaluate = |kind: Kind, precision: Precision| {
        let input = |(index, shape): (usize, &&[i64])| {
            let values = Init::Normal(1.0).draw(shape, Key::new(index as u64)).to_kind(kind);
            laid_out(&values, layout / 3usize.pow(index as u32)).set_requires_grad(true)
        };
        let inputs = Vec::from_iter(shapes.iter().enumerate().map(input));
        let output = in_precision(precision, || operation(&inputs));
        let incoming = laid_out(&Init::Normal(1.0).draw(&output.size(), Key::new(99)).to_kind(kind), layout / 2);
        let gradients = Tensor::run_backward(&[(&output * incoming).sum(None)], &inputs, false, false);
        Vec::from_iter([output].into_iter().chain(gradients))
    };
    let exact = evaluate(Kind::Double, Precision::Fp32);
    for (precision, tolerance) in [(Precision::Fp32, 2e-5), (Precision::Bf16, 5e-2)] {
        for (index, (got, want)) in evaluate(Kind::Float, precision).iter().zip(&exact).enumerate() {
            assert_eq!(got.size(), want.size());
            let error = ((got - want).norm() / (want.norm() + 0.1 * (want.numel() as f64).sqrt())).double_value(&[]);
            assert!(error < tolerance, "{shapes:?}, layout {layout}, {precision:?}: part {index} is off by {error:e}");
        }
    }
}

#[test]
fn products_of_any_size_and_layout() {
    let mut rng = Key::new(0).rng();
    let sides = [1, 2, 3, 7, 16, 17, 31, 32, 33, 48, 50, 64, 65, 97, 130, 513, 1100, 5000];
    for layout in 0..270 {
        let [m, k, n] = [(); 3].map(|()| *sides.choose(&mut rng).unwrap());
        if m * k * n > 30_000_000 {
            continue;
        }
        check(&[&[m, k], &[n, k], &[n]], layout, |x| linear(&x[0], &x[1], Some(&x[2])));
        if rng.random() && m * k * n < 3_000_000 {
            check(&[&[2, m, k], &[2, k, n], &[2, m, n]], layout, |x| add_matmul(&x[2], -0.5, &x[0], &x[1]));
        } else {
            check(&[&[m, k], &[k, n]], layout, |x| matmul(&x[0], &x[1]));
        }
    }
    check(&[&[70], &[5, 70]], 0, |x| linear(&x[0], &x[1], None));
    check(&[&[40, 70], &[50, 70], &[9, 70]], 0, |x| {
        let [first, _unused, third] = linears(&x[0], [(&x[1], None), (&x[2], None), (&x[2], None)]);
        Tensor::cat(&[first, third], 1)
    });
}

#[test]
fn bf16_rounds_large_products_and_leaves_thin_ones() {
    let differs = |rows: i64| {
        let [x, weight] = [rows, 64].map(|rows| Init::Normal(1.0).draw(&[rows, 64], Key::new(rows as u64)));
        !in_precision(Precision::Bf16, || linear(&x, &weight, None)).equal(&linear(&x, &weight, None))
    };
    assert!(differs(32) && !differs(31));
}

#[test]
fn attention_across_blocks_and_with_blank_keys() {
    let cases =
        [[1, 300, 16, 0], [300, 64, 16, 0], [257, 257, 40, 5], [96, 1, 24, 95], [5, 2000, 3, 1], [520, 130, 64, 0]];
    for (layout, [queries, keys, e, blanks]) in cases.into_iter().enumerate() {
        let (q, k) = ([queries, 4 * e], [keys, 4 * e]);
        check(&[&q, &k, &k], layout % 2, |x| attention([&x[0], &x[1], &x[2]], 4, blanks));
        check(&[&q, &k, &[4, queries]], layout % 2, |x| blended_attention(&x[2], &x[0], &x[1], blanks));
    }
}

/// The means, and the weights on a like scale.
fn both(Pooled { rows, weights }: Pooled) -> Tensor {
    Tensor::cat(&[rows, &weights * (width(&weights) as f64).sqrt()], 1)
}

#[test]
fn pooling_by_probes_across_blocks_and_with_rivals() {
    let cases =
        [[1, 20, 2, 0, 1], [1000, 70, 2, 0, 1], [900, 512, 32, 16, 4], [400, 33, 15, 15, 5], [30, 192, 128, 64, 16]];
    for (index, [patches, dim, means, rival_means, rivals]) in cases.into_iter().enumerate() {
        for standardise in [false, true] {
            let pooling = Pooling { bags: 1, means, rival_means, rivals, standardise };
            check(&[&[patches, dim], &[means, dim], &[means]], index, |x| {
                both(probe_pool(&x[0], &(&x[1] / (dim as f64).sqrt()), Some(&x[2]), pooling))
            });
        }
    }
}

#[test]
fn gated_pooling_with_groups_that_miss_whole_blocks() {
    for (patches, dim, hidden, groups) in [(1, 9, 5, None), (900, 512, 128, None), (1300, 70, 40, Some(3))] {
        let layer = [hidden, dim];
        check(&[&[patches, dim], &layer, &layer, &[hidden], &[hidden], &[1, hidden]], 0, |x| {
            let mask = groups.map(|groups: i64| {
                let group =
                    Tensor::arange(patches, tch::kind::INT64_CPU).g_mul_scalar(groups).floor_divide_scalar(patches);
                group.one_hot(groups).tr().to_kind(x[0].kind()).log()
            });
            let [v, u, w] =
                [(&x[1], dim), (&x[2], dim), (&x[5], hidden)].map(|(weight, inputs)| weight / (inputs as f64).sqrt());
            both(gated_pool(&x[0], Gate { v: (&v, &x[3]), u: Some((&u, &x[4])), w: &w }, mask.as_ref(), 1))
        });
        check(&[&[patches, dim], &layer, &[hidden], &[1, hidden]], 0, |x| {
            let [v, w] = [(&x[1], dim), (&x[3], hidden)].map(|(weight, inputs)| weight / (inputs as f64).sqrt());
            both(gated_pool(&x[0], Gate { v: (&v, &x[2]), u: None, w: &w }, None, 1))
        });
    }
}

#[test]
fn scores_far_from_zero_neither_overflow_nor_hide_a_nan() {
    let bag = Tensor::arange(2000, tch::kind::FLOAT_CPU).view([-1, 1]) * 1e4;
    let pool = |bag: &Tensor| probe_pool(bag, &Tensor::from_slice2(&[[1f32], [-1.0]]), None, Pooling::plain(2)).rows;
    assert_eq!(Vec::<f32>::try_from(pool(&(&bag + 1e4)).view(-1)).unwrap(), [2e7, 1e4]);
    let q = Tensor::from_slice2(&[[1f32], [-1.0], [f32::NAN]]);
    let attended = Vec::<f32>::try_from(attention([&q, &(&bag + 1e4), &bag], 1, 0).view(-1)).unwrap();
    assert!(attended[..2] == [1999e4, 0.0] && attended[2].is_nan(), "{attended:?}");
    assert!(pool(&(bag - 1.0).sqrt()).double_value(&[0, 0]).is_nan());
}

#[test]
fn convolutions_of_images_and_of_sequences() {
    for [height, wide, channels, high, taps] in
        [[1, 1, 8, 7, 7], [6, 6, 40, 7, 7], [9, 41, 16, 7, 7], [1, 2, 24, 1, 33], [1, 90, 32, 1, 33]]
    {
        let (image, kernel) = ([height, wide, channels], [channels, 1, high, taps]);
        check(&[&image, &kernel, &[channels]], 0, |x| depthwise_conv(&x[0], &x[1], &x[2]));
        check(&[&image, &kernel, &image], 1, |x| depthwise_conv(&x[0], &x[1], &x[2]));
    }
}

#[test]
fn operations_on_rows() {
    for (layout, shape) in [[1, 5], [37, 128], [10, 708]].iter().enumerate() {
        let width = &shape[1..];
        check(&[shape, width, width], layout, |x| layer_norm(&(&x[0] + 20.0), None, &x[1], &x[2]));
        check(&[shape, shape, width, width], layout, |x| layer_norm(&x[0], Some(&x[1]), &x[2], &x[3]));
        check(&[shape, shape], layout, |x| silu_gate(&x[0], &(&x[1] * 30.0)));
        check(&[shape, shape], layout, |x| tanh_gate(&x[0], &x[1], 0.0, &mut Key::new(0).rng()));
        check(&[shape], layout, |x| group_means(&x[0], 4, (-shape[0]).rem_euclid(4)));
        // Rounding makes ties.
        let values = laid_out(&Init::Normal(1.0).draw(shape, Key::new(0)).round(), layout);
        assert!(top_rows(&values).equal(&values.argmax(0, false)));
    }
}

#[test]
fn dropout_drops_its_share_independently_and_its_gradient_has_the_same_mask() {
    let ones = Tensor::ones([400, 500], tch::kind::FLOAT_CPU).set_requires_grad(true);
    let mut rng = Key::new(0).rng();
    let [first, second] = [(); 2].map(|()| dropout(&ones, 0.2, Some(&ones), &mut rng));
    assert!(Tensor::run_backward(&[first.sum(None)], &[&ones], false, false)[0].equal(&first));
    assert!(first.eq(1.0).logical_or(&first.eq(2.25)).all().int64_value(&[]) == 1);
    let [first, second] = [first, second].map(|output| output.eq(1.0).to_kind(Kind::Double));
    let share = |dropped: Tensor| dropped.mean(None).double_value(&[]);
    for other in [second, first.roll(1, 0), first.roll(1, 1), first.roll(16, 1)] {
        assert!((share(&first * other) - 0.04).abs() < 0.002);
    }
    assert!((share(first) - 0.2).abs() < 0.004);
}

#[test]
fn an_activation_with_dropout_equals_the_two_in_turn() {
    let [x, gate] = [0, 1].map(|seed| Init::Normal(1.0).draw(&[30, 45], Key::new(seed)).set_requires_grad(true));
    let rng = || Key::new(0).rng();
    let pairs = [
        (relu(x.copy(), 0.3, &mut rng()) + &gate, dropout(&x.relu(), 0.3, Some(&gate), &mut rng())),
        (tanh_gate(&x, &gate, 0.3, &mut rng()), dropout(&(x.tanh() * gate.sigmoid()), 0.3, None, &mut rng())),
    ];
    for pair in pairs {
        let [got, want] = <[Tensor; 2]>::from(pair).map(|output| {
            let gradients = Tensor::run_backward(&[output.exp().sum(None)], &[&x, &gate], false, false);
            Tensor::stack(&[&output, &gradients[0], &gradients[1]], 0)
        });
        assert!(got.allclose(&want, 1e-4, 1e-5, false));
    }
}

#[test]
fn filters_and_pooling_over_images_of_any_size() {
    let shapes = [
        (3, 64, 7, 2),
        (64, 64, 3, 1),
        (32, 128, 3, 1),
        (576, 64, 3, 1),
        (64, 128, 3, 2),
        (80, 64, 1, 1),
        (64, 128, 1, 2),
        (5, 7, 3, 1),
    ];
    for (channels, outputs, side, stride) in shapes {
        for [count, height, width] in [[1, 1, 1], [3, 7, 7], [2, 14, 9], [1, 2, 33], [9, 16, 16]] {
            let evaluate = |kind: Kind| {
                let draw = |shape: &[i64]| Init::Normal(1.0).draw(shape, Key::new(shape.len() as u64)).to_kind(kind);
                let (images, filter) = (
                    draw(&[count, height, width, channels]),
                    Filter::new(&draw(&[outputs, channels, side, side]).flip(0), draw(&[outputs]), stride),
                );
                let plain = filter.apply(&images, None, false);
                [filter.apply(&images, Some(&plain.flip(3)), true), plain, max_pool(&images, 3, 2)]
            };
            for (got, want) in evaluate(Kind::Float).iter().zip(evaluate(Kind::Double)) {
                assert_eq!(got.size(), want.size());
                let error = ((got - &want).norm() / (want.norm() + 1e-9)).double_value(&[]);
                assert!(error < 2e-5, "{channels} to {outputs} by {side}/{stride} on {height} × {width}: {error:e}");
            }
        }
    }
}
