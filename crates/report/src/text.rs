//! Text and numbers as a table shows them.

use milbench_core::{problem::plain, task::metrics::Metric};
use milbench_stats::{Difference, Interval};

use crate::results::Spread;

pub const UNDEFINED: &str = "n/a";

pub fn markdown(text: &str) -> String {
    let mut escaped = String::new();
    for character in plain(text).chars() {
        if r"\`*_[]<>|&~$".contains(character) {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped
}

pub fn heading(metric: Metric) -> String {
    format!("{metric} {}", if metric.higher_is_better() { "↑" } else { "↓" })
}

/// `0.912 [0.870, 0.941]`.
pub fn with_interval(value: Option<f64>, interval: Option<Interval>) -> String {
    let range = interval.map(|Interval { low, high }| format!(" [{low:.3}, {high:.3}]"));
    value.map_or(UNDEFINED.into(), |value| format!("{value:.3}{}", range.unwrap_or_default()))
}

/// `+0.012 [−0.004, +0.028]`.
pub fn signed(Difference { value, interval: Interval { low, high }, .. }: Difference) -> String {
    format!("{value:+.3} [{low:+.3}, {high:+.3}]").replace('-', "−")
}

/// Rounded up, so that it never looks smaller than it is.
pub fn p_value(p: f64) -> String {
    if p < 0.001 { "< 0.001".into() } else { format!("{:.3}", (p * 1000.0).ceil() / 1000.0) }
}

pub fn mean_and_sd(Spread { mean, sd, .. }: Spread) -> Option<String> {
    Some(format!("{:.3}{}", mean?, sd.map(|sd| format!(" ± {sd:.3}")).unwrap_or_default()))
}

pub fn three_digits(value: f64) -> String {
    let decimals = (2.0 - value.log10().floor()).clamp(0.0, 6.0) as usize;
    format!("{value:.decimals$}")
}

pub fn with_unit(number: u64) -> String {
    match [(1e12, "T"), (1e9, "G"), (1e6, "M")].into_iter().find(|&(size, _)| number as f64 >= size) {
        Some((size, unit)) => format!("{:.2}{unit}", number as f64 / size),
        None => with_commas(number),
    }
}

pub fn with_commas(number: u64) -> String {
    if number < 1000 { number.to_string() } else { format!("{},{:03}", with_commas(number / 1000), number % 1000) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_read_as_in_the_paper() {
        assert_eq!([1024, 1_317_121_024, 50_307_031_552].map(with_unit), ["1,024", "1.32G", "50.31G"]);
        assert_eq!(with_commas(1_005_033), "1,005,033");
        assert_eq!([9.204, 123.4, 0.004_567].map(three_digits), ["9.20", "123", "0.00457"]);
    }
}
