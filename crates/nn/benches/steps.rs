//! How far one training step of each model is from what a core can do. Prints a Markdown table.
//!
//!     ./just bench-steps [MODEL]... [patches=10000] [dim=512] [width=512] [slots=4] [precision=fp32] [seconds=1.5]
//!
//! The floor is the longer of two times, at rates that are measured beside each row: that of the step's products, and
//! that of reading the bag once and the optimiser's state once. It needs a processor with AVX-512.

use std::{
    arch::x86_64::*,
    collections::HashMap,
    hint::black_box,
    time::{Duration, Instant},
};

use milbench_core::{
    random::Key,
    spec::{Catalogue, Precision, Settings},
    task::Classification,
};
use milbench_nn::{
    adam::Adam,
    criterion::Criterion,
    device,
    model::Pass,
    models::Registry,
    network::{Network, Shape},
    ops,
};
use serde_json::json;
use tch::{Device, Tensor, kind::FLOAT_CPU};

const TURNS: usize = 500_000;
const CHAINS: usize = 16;
/// The bags take at least this, so that no step finds its own in the cache.
const COHORT_BYTES: i64 = 200 << 20;

#[target_feature(enable = "avx512f")]
fn float_products() -> usize {
    let (mut sums, x) = (black_box([_mm512_setzero_ps(); CHAINS]), black_box(_mm512_set1_ps(0.5)));
    (0..TURNS).for_each(|_| sums.iter_mut().for_each(|sum| *sum = _mm512_fmadd_ps(x, x, *sum)));
    black_box(sums).len() * TURNS * 16
}

#[target_feature(enable = "avx512f,avx512bf16")]
fn bfloat_products() -> usize {
    let (mut sums, x) = (black_box([_mm512_setzero_ps(); CHAINS]), black_box(_mm512_set1_ps(0.5)));
    let x = _mm512_cvtne2ps_pbh(x, x);
    (0..TURNS).for_each(|_| sums.iter_mut().for_each(|sum| *sum = _mm512_dpbf16_ps(*sum, x, x)));
    black_box(sums).len() * TURNS * 32
}

fn seconds<T>(work: impl FnOnce() -> T) -> (f64, T) {
    let (start, result) = (Instant::now(), work());
    (start.elapsed().as_secs_f64(), result)
}

/// The median of what `work` gives, over as many calls as fit.
fn median(budget: Duration, mut work: impl FnMut(usize) -> f64) -> f64 {
    let start = Instant::now();
    let mut figures = Vec::from_iter((0..).take_while(|&call| call < 3 || start.elapsed() < budget).map(&mut work));
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

fn main() {
    milbench_nn::allocator::keep_freed_blocks();
    let arguments = Vec::from_iter(std::env::args().skip(1).filter(|argument| !argument.starts_with("--")));
    let given: HashMap<_, _> = arguments.iter().filter_map(|argument| argument.split_once('=')).collect();
    let number = |key: &str, default: f64| given.get(key).map_or(default, |text| text.parse().expect("a number"));
    let [patches, dim, width, slots] = [("patches", 1e4), ("dim", 512.0), ("width", 512.0), ("slots", 4.0)]
        .map(|(key, default)| number(key, default) as i64);
    let (precision, budget) =
        (given.get("precision").unwrap_or(&"fp32"), Duration::from_secs_f64(number("seconds", 1.5)));
    let named = Vec::from_iter(arguments.iter().map(String::as_str).filter(|argument| !argument.contains('=')));
    assert!(is_x86_feature_detected!("avx512f") && (*precision == "fp32" || is_x86_feature_detected!("avx512bf16")));
    device::prepare_process(number("threads", 1.0) as usize);
    let cohort = Tensor::rand([(COHORT_BYTES / (4 * patches * dim)).max(2), patches, dim], FLOAT_CPU);
    let (bags, task) = (cohort.unbind(0), Classification { classes: vec!["0".into(), "1".into()] });

    println!(
        "| Model | Step, ms | GFLOP | Peak GFLOP/s | MB | Peak GB/s | Floor, ms | Step over floor |\n|---|{}",
        "--:|".repeat(7)
    );
    for model in if named.is_empty() {
        Registry.names().into_iter().filter(|&model| model != "torchscript").collect()
    } else {
        named
    } {
        let options = if model == "slot-mil" { json!({"slots": slots}) } else { json!({}) };
        let settings: Settings =
            serde_json::from_value(json!({"model": model, "options": options, "train": {"precision": precision}}))
                .unwrap();
        let network = Network::new(&settings, Shape { dim, width, outputs: 2 }, Key::new(0), Device::Cpu).unwrap();
        let (criterion, mut adam) =
            (Criterion::new(&task, settings.train.loss, Device::Cpu), Adam::new(&network.parameters, 1e-4));
        let mut step = |index: usize| {
            let loss = network.loss(
                &bags[index % bags.len()],
                &criterion.target(index % 2),
                &mut Pass::training(Key::new(0).rng()),
            );
            network.learn([loss], &mut adam, 1e-4);
        };
        let macs = ops::count_macs(|| step(0)) as f64;
        let step_seconds = median(budget, |index| seconds(|| step(index + 1)).0);
        let peak = median(budget / 10, |_| {
            // SAFETY: the processor's features were asserted above.
            let (time, macs) = seconds(|| unsafe {
                if settings.train.precision == Precision::Fp32 { float_products() } else { bfloat_products() }
            });
            macs as f64 / time
        });
        let bandwidth = median(budget / 10, |_| 4.0 * cohort.numel() as f64 / seconds(|| cohort.sum(None)).0);
        let bytes = 4.0 * (patches * dim + 3 * network.parameters.flat.numel() as i64) as f64;
        let floor = (macs / peak).max(bytes / bandwidth);
        println!(
            "| {model} | {:.2} | {:.2} | {:.0} | {:.0} | {:.0} | {:.2} | {:.1}× |",
            step_seconds * 1e3,
            macs * 2e-9,
            peak * 2e-9,
            bytes * 1e-6,
            bandwidth * 1e-9,
            floor * 1e3,
            step_seconds / floor
        );
    }
}
