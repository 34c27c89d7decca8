//! mimalloc, which also replaces `malloc` for libtorch. On small bags that spends a tenth of a step there.

use libmimalloc_sys::{mi_collect, mi_option_arena_purge_immediate_size, mi_option_purge_delay, mi_option_set};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// mimalloc would give freed memory back after 1 s, and blocks of 32 MiB at once. Each step on a large bag would then
/// fault its pages in anew. Call it before any thread is started.
pub fn keep_freed_blocks() {
    const MILLISECONDS: i64 = 10_000;
    const KIBIBYTES: i64 = 1 << 30;
    // SAFETY: no other thread is setting options.
    unsafe {
        mi_option_set(mi_option_purge_delay, MILLISECONDS);
        mi_option_set(mi_option_arena_purge_immediate_size, KIBIBYTES);
    }
}

/// Gives the system all that is free.
pub fn release() {
    // SAFETY: the call takes no pointer.
    unsafe { mi_collect(true) }
}
