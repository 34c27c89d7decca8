//! A run's threads.

use std::{ops::Range, sync::OnceLock};

use rayon::{ThreadPool, ThreadPoolBuilder, prelude::*};

/// Multiply-adds that are worth waking a thread for. Tests split small work too.
const LEAST_WORK: usize = if cfg!(test) { 1 << 17 } else { 1 << 24 };

static POOL: OnceLock<ThreadPool> = OnceLock::new();

pub fn start(threads: usize) {
    if threads > 1 {
        POOL.get_or_init(|| ThreadPoolBuilder::new().num_threads(threads).build().expect("threads can be started"));
    }
}

/// `0..length` in runs of `size`.
#[inline(always)]
pub fn blocks(length: usize, size: usize) -> impl DoubleEndedIterator<Item = Range<usize>> + Clone {
    (0..length.div_ceil(size)).map(move |block| block * size..length.min((block + 1) * size))
}

/// Deals `0..count` to the threads in consecutive parts. `work` is the multiply-adds of all of it.
/// The parts follow from the arguments and the number of threads, so sums repeat. They must write to separate places.
pub fn split<T: Send>(count: usize, work: usize, part: impl Fn(Range<usize>) -> T + Sync + Send) -> Vec<T> {
    match POOL.get().filter(|pool| work >= 2 * LEAST_WORK && pool.current_thread_index().is_none()) {
        None => vec![part(0..count)],
        Some(pool) => {
            let size = count.div_ceil(pool.current_num_threads().min(work / LEAST_WORK));
            pool.install(|| Vec::from_iter(blocks(count, size)).into_par_iter().map(part).collect())
        }
    }
}
