//! The count of multiply-accumulates that are executed.

use std::cell::Cell;

/// fvcore, with which the paper counts, charges a LayerNorm 5 multiply-accumulates an element.
pub const NORM_MACS: i64 = 5;

thread_local!(static EXECUTED: Cell<Option<i64>> = const { Cell::new(None) });

/// Those of `work` on this thread. Of a backward pass, only the products of `kernels` are seen.
pub fn count_macs(work: impl FnOnce()) -> i64 {
    EXECUTED.set(Some(0));
    work();
    EXECUTED.take().unwrap_or(0)
}

/// Does `work` and charges `macs` for it, in place of what its parts would charge.
pub fn charged<T>(macs: impl FnOnce() -> i64, work: impl FnOnce() -> T) -> T {
    let so_far = EXECUTED.take();
    let result = work();
    EXECUTED.set(so_far.map(|so_far| so_far + macs()));
    result
}
