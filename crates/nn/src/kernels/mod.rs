//! The operations of `ops` for processors with AVX-512, each with its gradient as one node of libtorch's graph.
//!
//! libtorch's own are slow where it matters here: MKL runs at half speed on AMD processors, every element-wise step
//! is a pass through memory, and on a small bag its bookkeeping outweighs the arithmetic. No model knows of this.

mod attention;
mod conv;
mod elementwise;
mod filters;
mod gemm;
mod lanes;
mod matrix;
mod norm;
mod operands;
mod pool;
mod products;
mod row;
mod scorers;
mod threads;
mod tile;
mod winograd;

use std::sync::LazyLock;

pub use attention::{attention, blended_attention};
pub use conv::depthwise_conv;
pub use elementwise::{dropout, group_means, silu_gate, top_rows};
pub use filters::{Finish, as_panels, convolve, max_pool};
pub use norm::layer_norm;
pub use products::{linears, matmul};
pub use scorers::{gated_pool, probe_pool};
use tch::Tensor;
pub use threads::start as start_threads;
pub use winograd::{convolve_3x3, transformed_panels};

pub fn are_available() -> bool {
    static AVAILABLE: LazyLock<bool> = LazyLock::new(|| {
        is_x86_feature_detected!("avx512f") && std::env::var_os("MILBENCH_KERNELS").is_none_or(|value| value != "off")
    });
    *AVAILABLE
}

pub fn suit(tensor: &Tensor) -> bool {
    are_available() && crate::shim::layout(tensor).is_some()
}

/// `Some` result of a call to a kernel, if kernels suit `$tensor`.
macro_rules! kernel {
    ($tensor:expr, $name:ident($($argument:expr),*)) => {
        // SAFETY: `suit` checks for AVX-512, which is all that a kernel requires.
        $crate::kernels::suit($tensor).then(|| unsafe { $crate::kernels::$name($($argument),*) })
    };
}

pub(crate) use kernel;
