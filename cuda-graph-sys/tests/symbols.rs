//! A program needs only the symbols that it calls, whether it links the driver or loads it.

#![cfg(target_os = "linux")]

mod fake;

use cuda_graph_sys::{CUresult, cuDeviceGetCount, load};

#[test]
fn a_driver_with_only_the_called_functions_is_enough() {
    let code = "int cuDeviceGetCount(int *out) { *out = 7; return 0; }";
    fake::with_driver(fake::compiled(12_080, code), || {
        assert_eq!(load(), Ok(()));
        // The second call goes through the address that the first one found.
        for _ in 0..2 {
            let mut count = 0;
            // SAFETY: `count` is valid for a write.
            let status = unsafe { cuDeviceGetCount(&mut count) };
            assert_eq!((status, count), (CUresult::CUDA_SUCCESS, 7));
        }
    });
}
