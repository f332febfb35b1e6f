//! cuBLAS calls as foreign work with declared ranges.

use std::sync::Mutex;

use cuda_graph::sys::{CUdeviceptr, CUstream};
use cuda_graph::{BoxError, Buffer, Context, Enqueue, EnqueueExt, Error, Foreign, Result};

crate::load::library! {
    ["libcublas.so.13", "libcublas.so.12"];
    fn cublasCreate_v2(handle: *mut usize);
    fn cublasDestroy_v2(handle: usize);
    fn cublasSetStream_v2(handle: usize, stream: CUstream);
    fn cublasSetWorkspace_v2(handle: usize, workspace: CUdeviceptr, bytes: usize);
    fn cublasSetPointerMode_v2(handle: usize, mode: Scalars);
    fn cublasSgemm_v2(
        handle: usize, transpose_a: i32, transpose_b: i32, m: i32, n: i32, k: i32,
        alpha: *const f32, a: CUdeviceptr, lda: i32, b: CUdeviceptr, ldb: i32,
        beta: *const f32, c: CUdeviceptr, ldc: i32,
    );
    fn cublasDdot_v2(
        handle: usize, n: i32, x: CUdeviceptr, incx: i32, y: CUdeviceptr, incy: i32,
        result: CUdeviceptr,
    );
    fn cublasDaxpy_v2(
        handle: usize, n: i32, alpha: CUdeviceptr, x: CUdeviceptr, incx: i32, y: CUdeviceptr,
        incy: i32,
    );
    fn cublasDscal_v2(handle: usize, n: i32, alpha: CUdeviceptr, x: CUdeviceptr, incx: i32);
}

/// Where a call's scalars are: `cublasPointerMode_t`.
#[repr(i32)]
pub enum Scalars {
    /// Their values are baked into a graph, and a result could not be captured at all.
    Host = 0,
    Device = 1,
}

/// A context's one handle. It lives in a slot, so it outlasts every graph.
struct Handle(Mutex<usize>);

impl Handle {
    fn new() -> Result<Self> {
        let mut handle = 0;
        // SAFETY: `handle` is valid for a write, and a slot is made with its context current.
        unsafe { api::cublasCreate_v2(&mut handle) }.map_err(Error::other)?;
        Ok(Self(Mutex::new(handle)))
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if let Ok(handle) = self.0.get_mut() {
            // SAFETY: we own the handle.
            let _ = unsafe { api::cublasDestroy_v2(*handle) };
        }
    }
}

/// cuBLAS with one workspace. Calls that share it run in order, and others may overlap.
#[derive(Clone)]
pub struct Blas {
    workspace: Buffer<u8>,
}

impl Blas {
    pub fn new(ctx: &Context) -> Result<Self> {
        ctx.slot(Handle::new)?;
        let workspace = ctx.buffer_zeroed(4 << 20)?.label("cuBLAS workspace");
        Ok(Self { workspace })
    }

    /// `c = alpha a b`, for square matrices in column-major order.
    pub fn gemm(
        &self,
        q: &mut impl Enqueue,
        alpha: f32,
        [a, b, c]: [&Buffer<f32>; 3],
    ) -> Result<()> {
        let side = shared_len(&[a, b, c])?.isqrt();
        let work = Foreign::new("gemm").reads(a).reads(b).writes(c);
        let (a, b, c, work) = (
            a.as_raw(),
            b.as_raw(),
            c.as_raw(),
            work.key(alpha.to_bits().into()),
        );
        // SAFETY: each matrix has `side` squared elements, and the key covers the scalar.
        unsafe {
            self.call(q, work, Scalars::Host, |handle| {
                api::cublasSgemm_v2(
                    handle, 0, 0, side, side, side, &alpha, a, side, b, side, &0.0, c, side,
                )
            })
        }
    }

    /// `result = x . y`.
    pub fn dot(
        &self,
        q: &mut impl Enqueue,
        [x, y]: [&Buffer<f64>; 2],
        result: &Scalar,
    ) -> Result<()> {
        let n = shared_len(&[x, y])?;
        let work = Foreign::new("dot").reads(x).reads(y).writes(&result.0);
        // SAFETY: the vectors have `n` elements, and the result has one.
        unsafe {
            self.call(q, work, Scalars::Device, |handle| {
                api::cublasDdot_v2(handle, n, x.as_raw(), 1, y.as_raw(), 1, result.0.as_raw())
            })
        }
    }

    /// `y += alpha x`.
    pub fn axpy(
        &self,
        q: &mut impl Enqueue,
        alpha: &Scalar,
        [x, y]: [&Buffer<f64>; 2],
    ) -> Result<()> {
        let n = shared_len(&[x, y])?;
        let work = Foreign::new("axpy").reads(&alpha.0).reads(x).writes(y);
        // SAFETY: the vectors have `n` elements, and `alpha` has one.
        unsafe {
            self.call(q, work, Scalars::Device, |handle| {
                api::cublasDaxpy_v2(handle, n, alpha.0.as_raw(), x.as_raw(), 1, y.as_raw(), 1)
            })
        }
    }

    /// `x *= alpha`.
    pub fn scale(&self, q: &mut impl Enqueue, alpha: &Scalar, x: &Buffer<f64>) -> Result<()> {
        let n = shared_len(&[x])?;
        let work = Foreign::new("scale").reads(&alpha.0).writes(x);
        // SAFETY: the vector has `n` elements, and `alpha` has one.
        unsafe {
            self.call(q, work, Scalars::Device, |handle| {
                api::cublasDscal_v2(handle, n, alpha.0.as_raw(), x.as_raw(), 1)
            })
        }
    }

    /// # Safety
    ///
    /// `launch` makes one sound call on the handle, which touches only what `work` declares.
    unsafe fn call(
        &self,
        q: &mut impl Enqueue,
        work: Foreign,
        scalars: Scalars,
        launch: impl FnOnce(usize) -> Result<(), BoxError>,
    ) -> Result<()> {
        let (ctx, workspace) = (q.context().clone(), &self.workspace);
        let handle = &ctx.slot(Handle::new)?.0;
        // SAFETY: the caller's promise. The workspace is declared, and the lock keeps the settings.
        unsafe {
            q.foreign(work.writes(workspace), |stream| {
                let handle = handle.lock().map_err(|_| "a cuBLAS call panicked")?;
                // Setting the stream forgets the workspace, and with none cuBLAS would allocate.
                api::cublasSetStream_v2(*handle, stream)?;
                api::cublasSetWorkspace_v2(*handle, workspace.as_raw(), workspace.len())?;
                api::cublasSetPointerMode_v2(*handle, scalars)?;
                launch(*handle)
            })
        }
        .map(drop)
    }
}

/// One number in device memory.
pub struct Scalar(Buffer<f64>);

impl Scalar {
    pub fn new(ctx: &Context, value: f64) -> Result<Self> {
        ctx.buffer_from(&[value]).map(Self)
    }

    pub fn buffer(&self) -> &Buffer<f64> {
        &self.0
    }
}

fn shared_len<T>(buffers: &[&Buffer<T>]) -> Result<i32> {
    let len = buffers[0].len();
    if buffers.iter().any(|buffer| buffer.len() != len) {
        return Err(Error::other(format!("the lengths differ: {buffers:?}")));
    }
    len.try_into().map_err(Error::other)
}
