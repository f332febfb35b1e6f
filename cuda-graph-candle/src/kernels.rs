//! What lifting is told about candle's kernels and cuBLAS's.

use std::sync::LazyLock;

use candle_core::CudaDevice;
use candle_core::cuda::cudarc::driver::DevicePtr;
use candle_core::cuda::{SlicePtrOrNull, kernels};
use cuda_graph::{Lift, Writes};

const MODULES: [&kernels::Module; kernels::ALL_IDS.len()] = [
    &kernels::AFFINE,
    &kernels::BINARY,
    &kernels::CAST,
    &kernels::CONV,
    &kernels::FILL,
    &kernels::INDEXING,
    &kernels::QUANTIZED,
    &kernels::REDUCE,
    &kernels::SORT,
    &kernels::TERNARY,
    &kernels::UNARY,
];

/// The families of cuBLAS's matrix products. One that is missing here stays opaque, which costs
/// speed and nothing else, so each pattern is kept narrow.
const CUBLAS: [&str; 12] = [
    "nvjet_*",
    "sm*_xmma_gemm_*",
    "ampere_*gemm_*",
    "turing_*gemm_*",
    "volta_*gemm_*",
    "_ZN7cutlass*Kernel*cutlass_*_simt_*gemm_*",
    "_ZN7cutlass*Kernel*cutlass_*_tensorop_*gemm_*",
    "_ZN8cublasLt*splitKreduce_kernel*",
    "_Z*splitKreduce_kernel*cublasSplitKParams*",
    "_Z*cublasGemvParams*",
    "_Z*cublasGemvTensorStridedBatched*",
    "_Z*cublasGemmSmallNParams*",
];

/// Clones share the parsed PTX, so a process reads each module once.
static KERNELS: LazyLock<Lift> = LazyLock::new(|| {
    let known = Lift::new().no_end_pointers();
    let known = (MODULES.iter()).fold(known, |known, module| known.ptx(module.ptx()));
    // candle allocates each product's output just before the call, and never accumulates into one.
    (CUBLAS.iter()).fold(known, |known, name| known.vouch(name, Writes::Fresh))
});

pub(crate) fn known(device: &CudaDevice) -> Lift {
    let device = device.clone();
    (KERNELS.clone()).tables(move |address, bytes| is_shape_table(&device, address, bytes))
}

/// Whether this is one of the tables of sizes and strides that candle caches, and never writes or
/// frees. A small input may have the same bytes, but not the same address.
fn is_shape_table(device: &CudaDevice, address: u64, bytes: &[u8]) -> bool {
    let (words, []) = bytes.as_chunks() else {
        return false;
    };
    let words = words.iter().copied().map(usize::from_ne_bytes).collect();
    let _cached = device.enable_cuda_graph_htod_cache();
    match SlicePtrOrNull::params_from_vec(device, words) {
        Ok(SlicePtrOrNull::Cached(table)) => table.device_ptr(table.stream()).0 == address,
        _ => false,
    }
}
