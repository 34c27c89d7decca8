//! The float32 matrix product on CPUs.
//!
//! libtorch calls MKL, which runs at half speed on AMD processors that have AVX-512. It reaches MKL through two
//! standard BLAS symbols, and a program's own definition of a symbol comes before a library's. Defining them here
//! thus serves every product, in the backward pass and inside attention too. On any other processor, or with
//! several threads, the call goes on to MKL unchanged.

use std::{
    arch::x86_64::__cpuid,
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
        let matrix = Self(data, 1, leading as isize);
        if transposed { matrix.transpose() } else { matrix }
    }

    fn transpose(self) -> Self {
        Self(self.0, self.2, self.1)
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

/// [`product`] for a column-major `c`, in whichever orientation is faster.
///
/// # Safety
/// As for [`product`].
unsafe fn multiply([m, n, k]: [usize; 3], alpha: f32, a: Strided, b: Strided, beta: f32, c: Strided) {
    thread_local!(static SCRATCH: RefCell<Vec<f32>> = const { RefCell::new(Vec::new()) });
    // gemm first copies a transposed `a`, which takes longer than the product when `b` has few columns.
    // The transposed product copies `b` instead.
    if a.1 == 1 || n == 1 || n > 64 || m < 4 * n || k < 64 {
        // SAFETY: passed on from the caller.
        return unsafe { product([m, n, k], alpha, a, b, beta, c) };
    }
    SCRATCH.with_borrow_mut(|scratch| {
        scratch.resize(scratch.len().max(m * n), 0.0);
        // SAFETY: `scratch` holds n × m values, and `c` is written within its m × n.
        unsafe {
            product([n, m, k], alpha, b.transpose(), a.transpose(), 0.0, Strided(scratch.as_mut_ptr(), 1, n as isize));
            for (row, values) in scratch.chunks_exact(n).take(m).enumerate() {
                for (column, &value) in values.iter().enumerate() {
                    let cell = c.0.cast_mut().add(row).offset(column as isize * c.2);
                    *cell = if beta == 0.0 { value } else { value + beta * *cell };
                }
            }
        }
    });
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
    use tch::{Kind, Tensor, kind::FLOAT_CPU};

    use super::*;

    #[test]
    fn libtorch_finds_our_symbols_before_its_own() {
        for name in [c"sgemm_", c"cblas_sgemm_batch"] {
            // SAFETY: `name` is a C string.
            assert_ne!(unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) }, mkl(name));
        }
    }

    #[test]
    fn both_kernels_agree_with_float64_in_every_layout() {
        let shapes =
            [[1, 300, 70], [4, 512, 512], [300, 1, 70], [32, 1001, 96], [37, 41, 5], [65, 260, 130], [9, 9, 1]];
        for use_gemm_crate in [true, false] {
            USE_GEMM_CRATE.store(use_gemm_crate, Ordering::Relaxed);
            for ([m, n, k], layout) in shapes.into_iter().flat_map(|shape| (0..4).map(move |layout| (shape, layout))) {
                // Narrowing leaves a gap after each row, as the heads of attention have.
                let random =
                    |rows: i64, columns: i64| Tensor::randn([3, rows, columns + 2], FLOAT_CPU).narrow(2, 1, columns);
                let matrix = |rows, columns, flip| {
                    if flip { random(columns, rows).transpose(1, 2) } else { random(rows, columns) }
                };
                let (a, b, c) = (matrix(m, k, layout & 1 == 1), matrix(k, n, layout & 2 == 2), random(m, n));
                let exact = a.to_kind(Kind::Double).bmm(&b.to_kind(Kind::Double));
                for (got, want) in [
                    (a.bmm(&b), exact.copy()),
                    (c.baddbmm(&a, &b, 0.5, -2.0), 0.5 * &c - 2.0 * &exact),
                    (a.get(0).mm(&b.get(0)), exact.get(0)),
                    (c.get(0).addmm(&a.get(0), &b.get(0)), c.get(0) + exact.get(0)),
                ] {
                    assert!((got - want).abs().max().double_value(&[]) < 1e-3, "{m} × {n} × {k}, layout {layout}");
                }
            }
        }
    }
}
