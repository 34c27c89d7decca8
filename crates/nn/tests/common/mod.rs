#![allow(dead_code)] // Each test program uses its own part of this.

pub mod cohort;

use std::path::PathBuf;

use milbench_core::{
    random::Key,
    spec::{Loss, Settings},
    task::Classification,
};
use milbench_nn::{
    criterion::{Criterion, Target},
    device::{self, Device, Request},
    model::Pass,
    network::{Network, Shape},
    params::Init,
};
use serde_json::Value;
use tch::Tensor;

/// The CPU, or what `MILBENCH_TEST_DEVICE` asks for.
pub fn device() -> Device {
    device::prepare_process(1);
    let request: Request = std::env::var("MILBENCH_TEST_DEVICE").as_deref().unwrap_or("cpu").parse().unwrap();
    let device = request.resolve().unwrap()[0];
    device::prepare_thread(device);
    device
}

/// Found from the working directory, so that a test program also runs on a machine that did not build it.
pub fn golden_path(file: &str) -> PathBuf {
    let here = std::env::current_dir().unwrap();
    here.ancestors().map(|folder| folder.join("tests/golden").join(file)).find(|path| path.exists()).expect(file)
}

pub fn golden_json(file: &str) -> Value {
    serde_json::from_slice(&std::fs::read(golden_path(file)).unwrap()).unwrap()
}

pub fn settings(json: Value) -> Settings {
    let mut json = json;
    json.as_object_mut().unwrap().entry("options").or_insert(serde_json::json!({}));
    serde_json::from_value(json).unwrap()
}

pub fn network(json: Value, shape: Shape) -> Network {
    Network::new(&settings(json), shape, Key::new(0), device().tch()).unwrap()
}

pub fn task(classes: usize) -> Classification {
    Classification { classes: (0..classes).map(|class| class.to_string()).collect() }
}

pub fn target(loss: Loss, classes: usize, label: usize) -> Target {
    Criterion::new(&task(classes), loss, device().tch()).target(label)
}

pub fn evaluation() -> Pass {
    Pass::evaluation(Key::new(0).rng())
}

/// Seeded N(0, 1) values.
pub fn noise(shape: &[i64]) -> Tensor {
    Init::Normal(1.0).draw(shape, Key::new(0)).to(device().tch())
}

pub fn largest(tensor: &Tensor) -> f64 {
    tensor.abs().max().double_value(&[])
}

/// The tolerance of `tests/golden/README.md`.
#[track_caller]
pub fn assert_close(got: &Tensor, want: &Tensor, what: &str) {
    assert_eq!(got.atleast_1d().size(), want.atleast_1d().size(), "{what}");
    let (error, allowed) = (largest(&(got - want)), 1e-5 + 1e-4 * largest(want));
    assert!(error <= allowed, "{what}: off by {error:e}, where {allowed:e} is allowed");
}
