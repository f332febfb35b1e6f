//! cuSPARSE's product of a matrix and a vector, as foreign work with declared ranges.

use std::sync::{Arc, Mutex};

use cuda_graph::sys::{CUdeviceptr, CUstream};
use cuda_graph::{Buffer, Context, Enqueue, EnqueueExt, Error, Foreign, Result};

crate::load::library! {
    ["libcusparse.so.12"];
    fn cusparseCreate(handle: *mut usize);
    fn cusparseDestroy(handle: usize);
    fn cusparseSetStream(handle: usize, stream: CUstream);
    fn cusparseCreateCsr(
        matrix: *mut usize, rows: i64, columns: i64, entries: i64, row_starts: CUdeviceptr,
        column_of: CUdeviceptr, values: CUdeviceptr, start_type: i32, column_type: i32, base: i32,
        value_type: i32,
    );
    fn cusparseDestroySpMat(matrix: usize);
    fn cusparseCreateDnVec(vector: *mut usize, len: i64, values: CUdeviceptr, value_type: i32);
    fn cusparseDestroyDnVec(vector: usize);
    fn cusparseSpMV_bufferSize(
        handle: usize, transpose: i32, alpha: *const f64, matrix: usize, x: usize,
        beta: *const f64, y: usize, value_type: i32, algorithm: i32, bytes: *mut usize,
    );
    fn cusparseSpMV(
        handle: usize, transpose: i32, alpha: *const f64, matrix: usize, x: usize,
        beta: *const f64, y: usize, value_type: i32, algorithm: i32, workspace: CUdeviceptr,
    );
}

const CUSPARSE_INDEX_32I: i32 = 2;
const CUDA_R_64F: i32 = 1;

/// A square matrix in compressed rows, on the host.
#[derive(Default)]
pub struct Matrix {
    row_starts: Vec<i32>,
    column_of: Vec<i32>,
    values: Vec<f64>,
}

impl Matrix {
    /// The five-point Laplacian on a grid of `side` by `side` points.
    pub fn laplacian(side: u8) -> Self {
        let (side, mut matrix) = (i32::from(side), Self::default());
        matrix.row_starts.push(0);
        for point in 0..side * side {
            let (row, column) = (point / side, point % side);
            for (down, right) in [(-1, 0), (0, -1), (0, 0), (0, 1), (1, 0)] {
                if (0..side).contains(&(row + down)) && (0..side).contains(&(column + right)) {
                    matrix.column_of.push(point + down * side + right);
                    matrix.values.push(if down == right { 4.0 } else { -1.0 });
                }
            }
            matrix.row_starts.push(matrix.values.len() as i32);
        }
        matrix
    }

    pub fn rows(&self) -> usize {
        self.row_starts.len() - 1
    }

    pub fn times(&self, x: &[f64]) -> Vec<f64> {
        let term = |at: i32| self.values[at as usize] * x[self.column_of[at as usize] as usize];
        let rows = self.row_starts.windows(2);
        rows.map(|row| (row[0]..row[1]).map(term).sum()).collect()
    }
}

/// cuSPARSE's handle and its descriptors, each 0 until it is made.
#[derive(Default)]
struct Handles {
    library: usize,
    matrix: usize,
    x: usize,
    y: usize,
}

impl Drop for Handles {
    fn drop(&mut self) {
        let handles = [self.y, self.x, self.matrix, self.library];
        let destroyers = [
            api::cusparseDestroyDnVec,
            api::cusparseDestroyDnVec,
            api::cusparseDestroySpMat,
            api::cusparseDestroy,
        ];
        for (handle, destroy) in handles.into_iter().zip(destroyers) {
            // SAFETY: we own each handle that is not 0.
            let _ = (handle != 0).then(|| unsafe { destroy(handle) });
        }
    }
}

/// `y = A x`, for one matrix and two vectors of its own.
pub struct Product {
    pub x: Buffer<f64>,
    pub y: Buffer<f64>,
    /// Private, since cuSPARSE trusts the indices in them.
    indices: [Buffer<i32>; 2],
    values: Buffer<f64>,
    workspace: Buffer<u8>,
    handles: Arc<Mutex<Handles>>,
}

impl Product {
    pub fn new(ctx: &Context, matrix: &Matrix) -> Result<Self> {
        let rows = matrix.rows();
        let (x, y) = (ctx.buffer_zeroed(rows)?, ctx.buffer_zeroed(rows)?);
        let starts = ctx.buffer_from(&matrix.row_starts)?;
        let columns = ctx.buffer_from(&matrix.column_of)?;
        let values = ctx.buffer_from(&matrix.values)?;
        let (mut it, mut bytes) = (Handles::default(), 0);
        // SAFETY: the outputs are valid for a write, and the buffers have the sizes given.
        let describe = || unsafe {
            let (rows, entries) = (rows as i64, values.len() as i64);
            let (index, real) = (CUSPARSE_INDEX_32I, CUDA_R_64F);
            let (starts, columns, values) = (starts.as_raw(), columns.as_raw(), values.as_raw());
            api::cusparseCreate(&mut it.library)?;
            api::cusparseCreateCsr(
                &mut it.matrix,
                rows,
                rows,
                entries,
                starts,
                columns,
                values,
                index,
                index,
                0,
                real,
            )?;
            api::cusparseCreateDnVec(&mut it.x, rows, x.as_raw(), real)?;
            api::cusparseCreateDnVec(&mut it.y, rows, y.as_raw(), real)?;
            api::cusparseSpMV_bufferSize(
                it.library, 0, &1.0, it.matrix, it.x, &0.0, it.y, real, 0, &mut bytes,
            )
        };
        ctx.with_current(describe)?.map_err(Error::other)?;
        Ok(Self {
            x,
            y,
            indices: [starts, columns],
            values,
            workspace: ctx.buffer_zeroed(bytes.max(1))?.label("cuSPARSE workspace"),
            handles: Arc::new(Mutex::new(it)),
        })
    }

    pub fn enqueue(&self, q: &mut impl Enqueue) -> Result<()> {
        let work = Foreign::new("sparse product")
            .reads(&self.indices[0])
            .reads(&self.indices[1])
            .reads(&self.values)
            .reads(&self.x)
            .writes(&self.y)
            .writes(&self.workspace)
            .keep(Arc::clone(&self.handles));
        let workspace = self.workspace.as_raw();
        // SAFETY: the descriptors name the declared buffers. The two scalars never change, so they
        // may be baked in.
        unsafe {
            q.foreign(work, |stream| {
                let it = self
                    .handles
                    .lock()
                    .map_err(|_| "a cuSPARSE call panicked")?;
                api::cusparseSetStream(it.library, stream)?;
                api::cusparseSpMV(
                    it.library, 0, &1.0, it.matrix, it.x, &0.0, it.y, CUDA_R_64F, 0, workspace,
                )
            })
        }
        .map(drop)
    }
}
