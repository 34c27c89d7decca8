//! A stack is several bags of one size, row after row. Whatever a bag gives, a stack gives bag after bag.

use tch::Tensor;

use super::{attention, matmul, rows, width};

/// From `[rows, bags·patches]` to `[bags·rows, patches]`.
pub fn by_bag(scores: &Tensor, bags: i64) -> Tensor {
    if bags == 1 { scores.shallow_clone() } else { scores.unflatten(1, [bags, -1]).transpose(0, 1).flatten(0, 1) }
}

/// Each bag's `weights`, `[bags·means, patches]`, times its own part of `stack`.
pub fn weighted_means(weights: &Tensor, stack: &Tensor) -> Tensor {
    match rows(stack) / width(weights) {
        1 => matmul(weights, stack),
        bags => matmul(&weights.unflatten(0, [bags, -1]), &stack.unflatten(0, [bags, -1])).flatten(0, 1),
    }
}

/// [`attention`] within each bag. Side by side, the bags are just more heads.
pub fn attention_by_bag(stacks: [&Tensor; 3], heads: i64, bags: i64) -> Tensor {
    if bags == 1 {
        return attention(stacks, heads, 0);
    }
    let side_by_side = stacks.map(|stack| stack.unflatten(0, [bags, -1]).transpose(0, 1).flatten(1, 2));
    by_bag(&attention(side_by_side.each_ref(), heads * bags, 0), bags)
}
