//! Multi-head attention. Queries, keys and values are `[rows, heads·e]`.

use tch::Tensor;

use super::{counting::charged, matmul, precision, precision::in_libtorch, rows, rows::after_blanks, width};
use crate::kernels::kernel;

/// `[rows, heads·e]` as `[heads, rows, e]`.
pub fn split_heads(x: &Tensor, heads: i64) -> Tensor {
    x.view([rows(x), heads, -1]).transpose(0, 1)
}

/// `[heads, rows, e]` as `[rows, heads·e]`.
pub fn merge_heads(x: &Tensor) -> Tensor {
    x.transpose(0, 1).flatten(1, 2)
}

/// `softmax(q·kᵀ/√e)` for each head: `[heads, queries, keys]`.
pub fn attention_weights(q: &Tensor, k: &Tensor, heads: i64) -> Tensor {
    let scaled = q / ((width(q) / heads) as f64).sqrt();
    matmul(&split_heads(&scaled, heads), &split_heads(k, heads).transpose(1, 2)).softmax(-1, None)
}

/// `attention_weights(q, k)·v`, as if k and v had `blank_keys` more rows of zeros.
/// The backward pass reads the result, so it must not be changed in place.
pub fn attention([q, k, v]: [&Tensor; 3], heads: i64, blank_keys: i64) -> Tensor {
    let in_libtorch = || {
        in_libtorch(
            || [rows(q), width(q), rows(k)],
            [q, k, v],
            |[q, k, v]| {
                let [q, k, v] = [(q, 0), (k, blank_keys), (v, blank_keys)]
                    .map(|(x, blanks)| split_heads(&after_blanks(x, blanks), heads).unsqueeze(0));
                merge_heads(
                    &Tensor::scaled_dot_product_attention(&q, &k, &v, None::<Tensor>, 0.0, false, None, false)
                        .squeeze_dim(0),
                )
            },
        )
    };
    charged(
        || 2 * rows(q) * k.numel() as i64,
        || {
            kernel!(q, attention([q, k, v], heads as usize, blank_keys as usize, precision()))
                .unwrap_or_else(in_libtorch)
        },
    )
}

/// The queries' attention weights, added up as `blend`, `[heads, queries]`, says: `[heads, keys]`.
/// `blank_keys` rows of zeros take their part of each softmax.
pub fn blended_attention(blend: &Tensor, q: &Tensor, k: &Tensor, blank_keys: i64) -> Tensor {
    let in_libtorch = || {
        let weights = attention_weights(q, &after_blanks(k, blank_keys), rows(blend));
        matmul(&blend.unsqueeze(1), &weights).squeeze_dim(1).narrow(1, blank_keys, rows(k))
    };
    charged(
        || rows(k) * (q.numel() + blend.numel()) as i64,
        || kernel!(q, blended_attention(blend, q, k, blank_keys as usize, precision())).unwrap_or_else(in_libtorch),
    )
}
