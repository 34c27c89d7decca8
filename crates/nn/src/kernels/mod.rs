//! The operations of `ops` for processors with AVX-512 or AVX2, each with its gradient as one node of libtorch's graph.
//!
//! libtorch's own are slow where it matters here: MKL runs at half speed on AMD's AVX-512, every element-wise step
//! is a pass through memory, and on a small bag its bookkeeping outweighs the arithmetic. No model knows of this.
#![allow(clippy::duplicate_mod)] // Each file is compiled once for each instruction set.

mod threads;

use std::sync::LazyLock;

use tch::Tensor;
pub use threads::start as start_threads;

macro_rules! compiled_for {
    ($set:ident) => {
        #[path = "."]
        pub mod $set {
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
            mod random;
            mod row;
            mod scorers;
            mod tile;
            mod winograd;
            mod $set;

            pub use attention::{attention, blended_attention};
            pub use conv::depthwise_conv;
            pub use elementwise::{group_means, silu_gate, top_rows};
            pub use filters::{as_panels, convolve, max_pool};
            pub use isa::is_present;
            use milbench_simd::$set as simd;
            pub use norm::layer_norm;
            pub use products::{linears, matmul};
            pub use random::{blend_rows, dropout, relu, tanh_gate};
            pub use scorers::{gated_pool, probe_pool};
            pub use winograd::{convolve_3x3, transformed_panels};

            use self::$set as isa;
            use super::threads;
        }
    };
}

compiled_for!(avx512);
compiled_for!(avx2);

#[derive(Clone, Copy)]
pub enum InstructionSet {
    Avx512,
    Avx2,
}

/// The widest that the processor has, unless `MILBENCH_KERNELS` is `avx2` or `off`.
pub fn in_use() -> Option<InstructionSet> {
    static CHOSEN: LazyLock<Option<InstructionSet>> =
        LazyLock::new(|| match std::env::var("MILBENCH_KERNELS").as_deref() {
            Ok("off") => None,
            asked if avx512::is_present() && asked != Ok("avx2") => Some(InstructionSet::Avx512),
            _ => avx2::is_present().then_some(InstructionSet::Avx2),
        });
    *CHOSEN
}

pub fn suiting(tensor: &Tensor) -> Option<InstructionSet> {
    in_use().filter(|_| crate::shim::layout(tensor).is_some())
}

/// `Some` result of a call to a kernel, if kernels suit `$tensor`.
macro_rules! kernel {
    ($tensor:expr, $name:ident($($argument:expr),*)) => {
        $crate::kernels::suiting($tensor).map(|set| {
            // SAFETY: the processor has that instruction set, which is all that a kernel requires.
            unsafe {
                match set {
                    $crate::kernels::InstructionSet::Avx512 => $crate::kernels::avx512::$name($($argument),*),
                    $crate::kernels::InstructionSet::Avx2 => $crate::kernels::avx2::$name($($argument),*),
                }
            }
        })
    };
}

pub(crate) use kernel;
