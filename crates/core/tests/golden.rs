//! Metrics, epoch selection and the schedule against the vectors in `tests/golden/`.

use milbench_core::{
    selection::{Leaderboard, Validation},
    spec::Train,
    task::metrics::{self, Metric},
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

fn cases(file: &str, key: &str) -> Vec<Value> {
    let text = std::fs::read(format!("{}/../../tests/golden/{file}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let cases: Vec<Value> = typed(&serde_json::from_slice::<Value>(&text).unwrap()[key]);
    assert!(!cases.is_empty());
    cases
}

fn typed<T: DeserializeOwned>(json: &Value) -> T {
    serde_json::from_value(json.clone()).unwrap()
}

#[track_caller]
fn assert_close(got: Option<f64>, want: &Value, what: &str) {
    match (got, want.as_f64()) {
        (Some(got), Some(want)) => {
            assert!((got - want).abs() <= 1e-9 * want.abs().min(1.0) + 1e-15, "{what}: {got} is not {want}")
        }
        (got, want) => assert_eq!(got, want, "{what}"),
    }
}

#[test]
fn classification_metrics() {
    for case in cases("metrics.json", "classification") {
        let (labels, probabilities): (Vec<_>, Vec<_>) = (typed(&case["labels"]), typed(&case["probs"]));
        for (metric, key) in [(Metric::Acc, "acc"), (Metric::Auc, "auc"), (Metric::Nll, "nll"), (Metric::Ece, "ece15")]
        {
            assert_close(metric.score(&labels, &probabilities), &case[key], &format!("{} {key}", case["name"]));
        }
        assert_close(
            Some(metrics::ece(&labels, &probabilities, 10)),
            &case["ece10"],
            &format!("{} ece10", case["name"]),
        );
        for (class, want) in typed::<Vec<Value>>(&case["auc_per_class"]).iter().enumerate() {
            assert_close(
                metrics::class_auc(&labels, &probabilities, class),
                want,
                &format!("{} class {class}", case["name"]),
            );
        }
    }
}

#[test]
fn top_attention() {
    for case in cases("metrics.json", "top100_entropy") {
        let top = metrics::TopAttention::of(&typed::<Vec<f64>>(&case["attention"]));
        assert_close(Some(top.entropy), &case["entropy"], &format!("{} entropy", case["name"]));
        assert_close(Some(top.mass), &case["top_mass"], &format!("{} mass", case["name"]));
    }
}

#[test]
fn best_epochs() {
    for case in cases("metrics.json", "selection") {
        let mut board = Leaderboard::new(typed(&case["k"]), Default::default());
        for (epoch, auc) in typed::<Vec<f64>>(&case["val_auc"]).into_iter().enumerate() {
            board.offer(Validation { auc, nll: 0.5 }, || epoch);
        }
        let epochs: Vec<usize> = board.entries().iter().map(|&(_, epoch)| epoch).collect();
        assert_eq!(epochs, typed::<Vec<usize>>(&case["epochs"]));
    }
}

#[test]
fn learning_rates() {
    for case in cases("optim.json", "schedules") {
        let train: Train = typed(&json!({"epochs": case["epochs"], "lr": case["lr"], "lr_min": case["lr_min"]}));
        assert_eq!(train.schedule().period, typed::<u32>(&case["period"]));
        for (epoch, want) in typed::<Vec<Value>>(&case["lr_by_epoch"]).iter().enumerate() {
            assert_close(Some(train.schedule().lr_at(epoch as u32)), want, &format!("epoch {epoch}"));
        }
    }
}
