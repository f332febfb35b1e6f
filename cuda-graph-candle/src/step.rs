//! The two ways in which the user's step is called: eagerly, and into a capture.

use std::array;

use candle_core::cuda::CudaStorageSlice as Slice;
use candle_core::cuda::cudarc::driver::{CudaSlice, DevicePtr};
use candle_core::{CudaDevice, Device, Error, Result, Storage, Tensor, bail};
use cuda_graph::StreamHandle;
use cuda_graph::sys::{self, CUpointer_attribute, CUresult};

use crate::Outputs;
use crate::fixed::{Fixed, duplicate, overwrite};
use crate::refusal::Refusal;

pub(crate) type Step<const N: usize, O> = Box<dyn FnMut([&Tensor; N]) -> Result<O> + Send>;

/// Runs the step once, and gives the tensors for its graph, with this run's outputs in them.
///
/// It runs on copies that nothing else holds, so one that outlives the run is one that it kept. In
/// a graph, that would be the very memory that the next call's input is copied to.
pub(crate) fn warm_up<const N: usize, O: Outputs>(
    device: &CudaDevice,
    stream: &StreamHandle,
    step: &mut Step<N, O>,
    inputs: &[&Tensor],
) -> Result<std::result::Result<Fixed<N>, Refusal>> {
    let (lent, own) = (duplicate(inputs)?, duplicate(inputs)?);
    let before = Vec::from_iter(lent.iter().map(address).map(|at| (at, allocation_id(at))));
    let results = step(array::from_fn(|at| &lent[at]))?.into_list();
    let listed = Vec::from_iter(&results);
    if let Err(error) = check_device(device, "output", &listed) {
        return Ok(Err(Refusal::of_outputs(&error)));
    }
    let outputs = duplicate(&listed)?;

    drop((lent, results));
    // Only then have the frees surely taken effect.
    stream.synchronize().map_err(Error::wrap)?;
    let lives = |&(at, id): &(u64, Option<u64>)| id.is_some() && allocation_id(at) == id;
    Ok(match before.iter().position(lives) {
        Some(input) => Err(Refusal::of_kept_input(input)),
        None => Ok(Fixed {
            inputs: array::from_fn(|at| own[at].clone()),
            outputs,
        }),
    })
}

/// The results are dropped here, so that the graph frees all that it allocates.
pub(crate) fn record<const N: usize, O: Outputs>(
    step: &mut Step<N, O>,
    fixed: &Fixed<N>,
) -> Result<()> {
    let results = step(fixed.inputs.each_ref())?.into_list();
    overwrite(&fixed.outputs, &Vec::from_iter(&results))
}

pub(crate) fn check_device(device: &CudaDevice, role: &str, tensors: &[&Tensor]) -> Result<()> {
    let is_ours = |it: &Tensor| matches!(it.device(), Device::Cuda(its) if its.id() == device.id());
    match tensors.iter().position(|it| !is_ours(it)) {
        Some(at) => bail!(
            "the step's {role} {at} is on {:?}, but must be on {device:?}; move tensors with \
             `to_device`, outside the step",
            tensors[at].device()
        ),
        None => Ok(()),
    }
}

/// Null for a tensor that has no device memory.
fn address(tensor: &Tensor) -> u64 {
    fn of<T>(slice: &CudaSlice<T>) -> u64 {
        match slice.is_empty() {
            true => 0,
            false => slice.device_ptr(slice.stream()).0,
        }
    }
    let Storage::Cuda(storage) = &*tensor.storage_and_layout().0 else {
        return 0;
    };
    match &storage.slice {
        Slice::U8(it) | Slice::F6E2M3(it) | Slice::F6E3M2(it) => of(it),
        Slice::F4(it) | Slice::F8E8M0(it) => of(it),
        Slice::U32(it) => of(it),
        Slice::I16(it) => of(it),
        Slice::I32(it) => of(it),
        Slice::I64(it) => of(it),
        Slice::BF16(it) => of(it),
        Slice::F16(it) => of(it),
        Slice::F32(it) => of(it),
        Slice::F64(it) => of(it),
        Slice::F8E4M3(it) => of(it),
    }
}

/// The driver's id for the allocation at `address`, which it never gives to another.
fn allocation_id(address: u64) -> Option<u64> {
    let (attribute, mut id) = (CUpointer_attribute::CU_POINTER_ATTRIBUTE_BUFFER_ID, 0u64);
    // SAFETY: the attribute is a 64-bit integer, and the driver only looks the address up.
    let status = unsafe { sys::cuPointerGetAttribute((&raw mut id).cast(), attribute, address) };
    (status == CUresult::CUDA_SUCCESS).then_some(id)
}
