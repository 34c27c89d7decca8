//! The float32 matrix product on CPUs.
//!
//! libtorch calls MKL, which runs at half speed on AMD processors that have AVX-512. It reaches MKL through two
//! standard BLAS symbols, and a program's own definition of a symbol comes before a library's. Defining them here
//! thus serves every product, in the backward pass and inside attention too. On any other processor, or with
//! several threads, the call goes on to MKL unchanged.

use std::{
    arch::x86_64::*,
    cell::RefCell,
    ffi::{CStr, c_char, c_int, c_void},
    mem::transmute,
    sync::{
        LazyLock,
        atomic::{AtomicBool, Ordering},
    },
};

static USE_GEMM_CRATE: AtomicBool = AtomicBool::new(false);

pub fn choose_kernel(threads: usize) {
    #[allow(unused_unsafe)] // Safe from Rust 1.94.
    // SAFETY: every x86-64 processor has CPUID.
    let is_amd = unsafe { __cpuid(0) }.ebx == u32::from_le_bytes(*b"Auth");
    USE_GEMM_CRATE.store(threads == 1 && is_amd && is_x86_feature_detected!("avx512f"), Ordering::Relaxed);
}

/// The definition that ours hides.
fn mkl(symbol: &CStr) -> *mut c_void {
    // SAFETY: `symbol` is a C string.
    let address = unsafe { libc::dlsym(libc::RTLD_NEXT, symbol.as_ptr()) };
    assert!(!address.is_null(), "libtorch has no {symbol:?}");
    address
}

/// A matrix as a pointer and the steps to the next row and the next column.
#[derive(Clone, Copy)]
struct Strided(*const f32, isize, isize);

impl Strided {
    fn column_major(data: *const f32, leading: c_int, transposed: bool) -> Self {
        if transposed { Self(data, leading as isize, 1) } else { Self(data, 1, leading as isize) }
    }

    /// The part from this row and column on.
    fn starting_at(self, row: usize, column: usize) -> Self {
        Self(self.0.wrapping_offset(row as isize * self.1 + column as isize * self.2), self.1, self.2)
    }
}

/// `c = alpha·a·b + beta·c`, with `a` of m × k and `b` of k × n.
///
/// # Safety
/// The three matrices must be valid at these sizes, and `c` writable and apart from the others.
unsafe fn product([m, n, k]: [usize; 3], alpha: f32, a: Strided, b: Strided, beta: f32, c: Strided) {
    let (read_c, serial) = (beta != 0.0, gemm::Parallelism::None);
    // SAFETY: the caller's promise is gemm's requirement.
    unsafe {
        gemm::gemm(
            m,
            n,
            k,
            c.0.cast_mut(),
            c.2,
            c.1,
            read_c,
            a.0,
            a.2,
            a.1,
            b.0,
            b.2,
            b.1,
            beta,
            alpha,
            false,
            false,
            false,
            serial,
        );
    }
}

/// [`product`], arranged around a transposed `a`: every linear layer has one, and gemm copies it value by value.
///
/// # Safety
/// As for [`product`]; `a` has a step of 1 along one axis, and the processor has AVX-512.
unsafe fn multiply([m, n, k]: [usize; 3], alpha: f32, a: Strided, b: Strided, beta: f32, c: Strided) {
    /// Up to this many outputs gemm takes dot products, which need no copy.
    const DOT_OUTPUTS: usize = 256;
    /// A block of `a` that stays in the second-level cache.
    const BLOCK_ROWS: usize = 64;
    const BLOCK_DEPTH: usize = 1024;
    thread_local!(static BLOCK: RefCell<Vec<__m512>> = const { RefCell::new(Vec::new()) });

    let blocks = |length: usize, step: usize| (0..length).step_by(step).map(move |at| (at, step.min(length - at)));
    #[cfg(test)]
    tests::PRODUCTS.set(tests::PRODUCTS.get() + 1);
    // SAFETY: the blocks tile the caller's matrices, and `block` has room for one.
    unsafe {
        if a.1 == 1 || n > 1024 || n * k == 0 {
            product([m, n, k], alpha, a, b, beta, c);
        } else if n <= 4 && b.1 == 1 && k >= 64 {
            for (row, rows) in blocks(m, DOT_OUTPUTS / n) {
                product([rows, n, k], alpha, a.starting_at(row, 0), b, beta, c.starting_at(row, 0));
            }
        } else {
            BLOCK.with_borrow_mut(|block| {
                block.resize(BLOCK_ROWS * BLOCK_DEPTH / LANES, _mm512_setzero_ps());
                let block = block.as_mut_ptr().cast();
                for (row, rows) in blocks(m, BLOCK_ROWS) {
                    for (start, depth) in blocks(k, BLOCK_DEPTH) {
                        let a = to_column_major(a.starting_at(row, start), rows, depth, block);
                        let beta = if start == 0 { beta } else { 1.0 };
                        product([rows, n, depth], alpha, a, b.starting_at(start, 0), beta, c.starting_at(row, 0));
                    }
                }
            });
        }
    }
}

const LANES: usize = 16;

/// Copies a row-major matrix into `to`, a square of 16 × 16 at a time.
///
/// # Safety
/// `from` is valid at this size, and `to` is aligned and has room for both sizes rounded up to 16.
#[target_feature(enable = "avx512f")]
unsafe fn to_column_major(from: Strided, rows: usize, columns: usize, to: *mut f32) -> Strided {
    let low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    let high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
    let height = rows.next_multiple_of(LANES);
    for row in (0..rows).step_by(LANES) {
        for column in (0..columns).step_by(LANES) {
            let inside = u16::MAX >> LANES.saturating_sub(columns - column);
            let mut square = [_mm512_setzero_ps(); LANES];
            for (index, line) in square.iter_mut().enumerate() {
                let mask = if row + index < rows { inside } else { 0 };
                // SAFETY: lanes outside the matrix are masked, and so not read.
                *line = unsafe { _mm512_maskz_loadu_ps(mask, from.starting_at(row + index, column).0) };
            }
            // Riffling the two halves four times transposes the square.
            for _ in 0..4 {
                let before = square;
                for index in 0..LANES / 2 {
                    square[2 * index] = _mm512_permutex2var_ps(before[index], low, before[index + LANES / 2]);
                    square[2 * index + 1] = _mm512_permutex2var_ps(before[index], high, before[index + LANES / 2]);
                }
            }
            for (index, line) in square.into_iter().enumerate() {
                // SAFETY: within the rounded-up sizes.
                unsafe { _mm512_store_ps(to.add((column + index) * height + row), line) };
            }
        }
    }
    Strided(to, 1, height as isize)
}

/// Defines a BLAS symbol that runs `$body`, or else forwards to MKL.
macro_rules! interpose {
    (fn $name:ident($($argument:ident: $type:ty),* $(,)?) $body:block) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) {
            type Signature = unsafe extern "C" fn($($type),*);
            static MKL: LazyLock<Signature> = LazyLock::new(|| {
                let name = CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes()).expect("ends in NUL");
                // SAFETY: the symbol has this signature in every BLAS with 32-bit integers.
                unsafe { transmute::<*mut c_void, Signature>(mkl(name)) }
            });
            // SAFETY: libtorch keeps the BLAS contract, which makes every pointer valid for the sizes given.
            unsafe { if USE_GEMM_CRATE.load(Ordering::Relaxed) $body else { MKL($($argument),*) } }
        }
    };
}

interpose! {
    fn sgemm_(
        trans_a: *const c_char, trans_b: *const c_char, m: *const c_int, n: *const c_int, k: *const c_int,
        alpha: *const f32, a: *const f32, lda: *const c_int, b: *const f32, ldb: *const c_int,
        beta: *const f32, c: *mut f32, ldc: *const c_int,
    ) {
        let transposed = |flag: c_char| !(flag as u8).eq_ignore_ascii_case(&b'n');
        let a = Strided::column_major(a, *lda, transposed(*trans_a));
        let b = Strided::column_major(b, *ldb, transposed(*trans_b));
        multiply([*m, *n, *k].map(|size| size as usize), *alpha, a, b, *beta, Strided::column_major(c, *ldc, false));
    }
}

const CBLAS_COLUMN_MAJOR: c_int = 102;
const CBLAS_NO_TRANSPOSE: c_int = 111;

interpose! {
    fn cblas_sgemm_batch(
        layout: c_int, trans_a: *const c_int, trans_b: *const c_int, m: *const c_int, n: *const c_int, k: *const c_int,
        alpha: *const f32, a: *const *const f32, lda: *const c_int, b: *const *const f32, ldb: *const c_int,
        beta: *const f32, c: *const *mut f32, ldc: *const c_int, groups: c_int, group_size: *const c_int,
    ) {
        assert!(layout == CBLAS_COLUMN_MAJOR && groups == 1, "libtorch sends one column-major group");
        for index in 0..*group_size as usize {
            let a = Strided::column_major(*a.add(index), *lda, *trans_a != CBLAS_NO_TRANSPOSE);
            let b = Strided::column_major(*b.add(index), *ldb, *trans_b != CBLAS_NO_TRANSPOSE);
            let c = Strided::column_major(*c.add(index), *ldc, false);
            multiply([*m, *n, *k].map(|size| size as usize), *alpha, a, b, *beta, c);
        }
    }
}

#[cfg(test)]
mod tests {
    use milbench_core::random::Key;
    use tch::{Kind, Tensor, kind::FLOAT_CPU};

    use super::*;
    use crate::params::Init;

    thread_local!(pub static PRODUCTS: std::cell::Cell<u32> = const { std::cell::Cell::new(0) });

    #[test]
    fn both_kernels_agree_with_float64_in_every_layout() {
        let shapes = [
            [1, 300, 70],
            [4, 512, 512],
            [300, 1, 70],
            [32, 1001, 96],
            [37, 41, 5],
            [65, 260, 130],
            [9, 9, 1],
            [7, 70, 2100],
            [1100, 20, 33],
        ];
        for use_gemm_crate in [is_x86_feature_detected!("avx512f"), false] {
            PRODUCTS.set(0);
            USE_GEMM_CRATE.store(use_gemm_crate, Ordering::Relaxed);
            for ([m, n, k], layout) in shapes.into_iter().flat_map(|shape| (0..4).map(move |layout| (shape, layout))) {
                // Narrowing leaves a gap after each row, as the heads of attention have.
                let random = |rows: i64, columns: i64| {
                    Init::Normal(1.0).draw(&[3, rows, columns + 2], Key::new(rows as u64)).narrow(2, 1, columns)
                };
                let matrix = |rows, columns, flip| {
                    if flip { random(columns, rows).transpose(1, 2) } else { random(rows, columns) }
                };
                let (a, b, c) = (matrix(m, k, layout & 1 == 1), matrix(k, n, layout & 2 == 2), random(m, n));
                let exact = a.to_kind(Kind::Double).bmm(&b.to_kind(Kind::Double));
                for (got, want) in [
                    (a.bmm(&b), exact.copy()),
                    (c.baddbmm(&a, &b, 0.5, -2.0), 0.5 * &c - 2.0 * &exact),
                    (a.get(0).mm_out(&Tensor::full([m, n], f64::NAN, FLOAT_CPU), &b.get(0)), exact.get(0)),
                    (c.get(0).addmm(&a.get(0), &b.get(0)), c.get(0) + exact.get(0)),
                ] {
                    assert!((got - want).abs().max().double_value(&[]) < 1e-3, "{m} × {n} × {k}, layout {layout}");
                }
            }
            assert_eq!(PRODUCTS.get() > 0, use_gemm_crate, "libtorch must reach our symbols");
        }
    }
}
