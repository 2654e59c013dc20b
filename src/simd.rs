//! Picks vector instructions at run time, so that one binary suits every node of a cluster.
//!
//! ```
//! let mut values = vec![1.5_f32; 1000];
//! shardwise::simd::vectorised(
//!     #[inline(always)]
//!     || values.iter_mut().for_each(|value| *value *= 2.0),
//! );
//! assert_eq!(values, [3.0; 1000]);
//! ```

pub(crate) const LINE_BYTES: usize = 64;

/// Runs `kernel` compiled for AVX2 where the processor has it, and as it is elsewhere.
///
/// Only inlined code gains, so mark the closure and what it calls `#[inline(always)]`. The
/// compiler neither reorders nor fuses floating-point operations, so both give the same bits.
#[inline]
pub fn vectorised<R>(kernel: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    if std::arch::is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn with_avx2<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        // SAFETY: the processor has AVX2, as was just checked.
        return unsafe { with_avx2(kernel) };
    }
    kernel()
}

/// As [`vectorised`], with AVX-512 too, for kernels bound by arithmetic.
#[inline]
pub fn widely_vectorised<R>(kernel: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    if std::arch::is_x86_feature_detected!("avx512bw")
        && std::arch::is_x86_feature_detected!("avx512cd")
        && std::arch::is_x86_feature_detected!("avx512dq")
        && std::arch::is_x86_feature_detected!("avx512vl")
    {
        #[target_feature(enable = "avx512bw,avx512cd,avx512dq,avx512vl")]
        fn with_avx512<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        // SAFETY: the processor has these instructions, as was just checked.
        return unsafe { with_avx512(kernel) };
    }
    vectorised(kernel)
}

/// Asks for values to be brought into the cache while other work goes on. It helps before a jump
/// in memory, which the processor does not foresee. Ask for a few at each step of a loop, since
/// the processor drops most of many requests that come at once.
#[inline(always)]
pub fn fetch_ahead<T>(values: &[T]) {
    for offset in (0..size_of_val(values)).step_by(LINE_BYTES) {
        fetch_line(values.as_ptr().cast::<u8>().wrapping_add(offset));
    }
}

/// As [`fetch_ahead`], for one cache line. It reads nothing, so any address will do.
#[inline(always)]
pub(crate) fn fetch_line(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: it is only a hint, which every x86-64 processor takes.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}
