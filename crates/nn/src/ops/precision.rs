//! What `train.precision` does: in bf16, large products round their two operands. Tensors and sums stay float32.

use std::cell::Cell;

use milbench_core::spec::Precision;
use tch::{Kind, Tensor};

/// With a shorter side, rounding the operands takes as long as it saves.
const SHORTEST_ROUNDED_SIDE: i64 = 32;

thread_local!(static PRECISION: Cell<Precision> = const { Cell::new(Precision::Fp32) });

pub fn precision() -> Precision {
    PRECISION.get()
}

/// The operations of `work` have this precision, and so have their gradients.
pub fn in_precision<T>(precision: Precision, work: impl FnOnce() -> T) -> T {
    struct Restore(Precision);
    impl Drop for Restore {
        fn drop(&mut self) {
            PRECISION.set(self.0);
        }
    }
    let _restore = Restore(PRECISION.replace(precision));
    work()
}

/// Whether a product of these three sides rounds its operands.
pub fn rounds(precision: Precision, sides: [i64; 3]) -> bool {
    precision == Precision::Bf16 && sides.iter().all(|&side| side >= SHORTEST_ROUNDED_SIDE)
}

/// `product` of the operands, in bfloat16 if one of these sides [`rounds`]. libtorch then rounds the result too.
pub fn in_libtorch<const N: usize>(
    sides: impl FnOnce() -> [i64; 3],
    operands: [&Tensor; N],
    product: impl FnOnce([&Tensor; N]) -> Tensor,
) -> Tensor {
    if precision() == Precision::Fp32 || !rounds(precision(), sides()) {
        return product(operands);
    }
    product(operands.map(|operand| operand.to_kind(Kind::BFloat16)).each_ref()).to_kind(operands[0].kind())
}
