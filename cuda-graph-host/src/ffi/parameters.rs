//! Turns the API's parameter structures into the driver's own values.

use std::ffi::c_void;
use std::sync::Arc;

use super::pointer::array;
use crate::driver::Driver;
use crate::graph::{Dependency, Link};
use crate::handle::Handle;
use crate::kernel::{Arguments, Attributes, Geometry, Kernel};
use crate::memory::transfer::{Declared, End, Extent, Fill, FillRequest, Transfer};
use crate::module::Function;
use crate::status::{INVALID_VALUE, NOT_SUPPORTED, Outcome, require};
use crate::types::{
    CU_LAUNCH_PARAM_BUFFER_POINTER, CU_LAUNCH_PARAM_BUFFER_SIZE, CU_LAUNCH_PARAM_END,
    CUDA_KERNEL_NODE_PARAMS, CUDA_MEMCPY2D, CUDA_MEMCPY3D, CUDA_MEMSET_NODE_PARAMS,
    CUlaunchAttributeID, CUlaunchAttributeValue, CUmemorytype, CUresult,
};
use crate::work::Action;

/// # Safety
/// `nodes`, and `links` unless it is null, must point to `count` values.
pub unsafe fn dependencies(
    nodes: *const Handle,
    links: *const Link,
    count: usize,
) -> Outcome<Vec<Dependency>> {
    // SAFETY: the caller vouches for both lists.
    let (nodes, links) = unsafe {
        (
            array(nodes, count)?,
            array(links, count).unwrap_or_default(),
        )
    };
    let links = links
        .iter()
        .copied()
        .chain(std::iter::repeat(Link::default()));
    Ok(nodes
        .iter()
        .zip(links)
        .map(|(&node, link)| Dependency { node, link })
        .collect())
}

/// # Safety
/// `launch` must give the function's arguments, in either of the API's forms.
pub unsafe fn kernel(
    driver: &Driver,
    launch: &CUDA_KERNEL_NODE_PARAMS,
    attributes: Attributes,
) -> Outcome<Arc<Kernel>> {
    // SAFETY: the caller vouches for the arguments.
    unsafe { unchecked_kernel(driver, launch, attributes) }?.checked(driver.settings.capability)
}

/// # Safety
/// As for [`kernel`].
pub unsafe fn unchecked_kernel(
    driver: &Driver,
    launch: &CUDA_KERNEL_NODE_PARAMS,
    attributes: Attributes,
) -> Outcome<Kernel> {
    let function = Arc::clone(driver.functions.get(launch.func.into())?);
    let geometry = Geometry {
        grid: [launch.gridDimX, launch.gridDimY, launch.gridDimZ],
        block: [launch.blockDimX, launch.blockDimY, launch.blockDimZ],
        shared_bytes: launch.sharedMemBytes,
    };
    // SAFETY: the caller vouches for the arguments.
    let arguments = Arc::new(unsafe { arguments(&function, launch.kernelParams, launch.extra) }?);
    Ok(Kernel {
        function,
        geometry,
        attributes,
        arguments,
    })
}

/// # Safety
/// `table` and `extra` must be as `cuLaunchKernel` asks.
unsafe fn arguments(
    function: &Function,
    table: *mut *mut c_void,
    extra: *mut *mut c_void,
) -> Outcome<Arguments> {
    if extra.is_null() {
        // SAFETY: the table has an entry for each parameter.
        let table = unsafe { array(table, function.entry.parameters.len()) }?;
        require(
            table.iter().all(|argument| !argument.is_null()),
            INVALID_VALUE,
        )?;
        // SAFETY: each entry points to its parameter's value.
        return Ok(unsafe { Arguments::copy(function, |index, _| table[index].cast()) });
    }
    require(table.is_null(), INVALID_VALUE)?;
    let (mut buffer, mut size, mut cursor) = (std::ptr::null::<u8>(), 0, extra);
    // SAFETY: `extra` is pairs of a key and a value, then the end marker; a size points to a `usize`.
    unsafe {
        while *cursor != CU_LAUNCH_PARAM_END {
            match *cursor.add(1) {
                value if *cursor == CU_LAUNCH_PARAM_BUFFER_POINTER => buffer = value.cast(),
                value if *cursor == CU_LAUNCH_PARAM_BUFFER_SIZE && !value.is_null() => {
                    size = *value.cast()
                }
                _ => return Err(INVALID_VALUE),
            }
            cursor = cursor.add(2);
        }
    }
    let needed = function.entry.parameter_bytes() as usize;
    require(
        size >= needed && (needed == 0 || !buffer.is_null()),
        INVALID_VALUE,
    )?;
    // This is the code that cuda.h gives for too many arguments, which trailing padding may be.
    require(size == needed, CUresult::CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES)?;
    // SAFETY: the buffer holds every parameter at its offset.
    Ok(unsafe { Arguments::copy(function, |_, offset| buffer.wrapping_add(offset)) })
}

pub fn get_attribute(
    attributes: &Attributes,
    id: CUlaunchAttributeID,
) -> Outcome<CUlaunchAttributeValue> {
    type Id = CUlaunchAttributeID;
    let mut value = CUlaunchAttributeValue::default();
    match id {
        Id::CU_LAUNCH_ATTRIBUTE_COOPERATIVE => value.cooperative = attributes.cooperative.into(),
        Id::CU_LAUNCH_ATTRIBUTE_PRIORITY => value.priority = attributes.priority,
        Id::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION => {
            let [x, y, z] = attributes.cluster.unwrap_or_default();
            (value.clusterDim.x, value.clusterDim.y, value.clusterDim.z) = (x, y, z);
        }
        _ => return Err(NOT_SUPPORTED),
    }
    Ok(value)
}

/// # Safety
/// `value` must hold the field that `id` names.
pub unsafe fn set_attribute(
    attributes: &mut Attributes,
    id: CUlaunchAttributeID,
    value: &CUlaunchAttributeValue,
) -> Outcome {
    type Id = CUlaunchAttributeID;
    // SAFETY: each arm reads the field that goes with its `id`.
    unsafe {
        match id {
            Id::CU_LAUNCH_ATTRIBUTE_COOPERATIVE => attributes.cooperative = value.cooperative != 0,
            Id::CU_LAUNCH_ATTRIBUTE_PRIORITY => attributes.priority = value.priority,
            Id::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION => {
                let size = [value.clusterDim.x, value.clusterDim.y, value.clusterDim.z];
                attributes.cluster = (size != [0; 3]).then_some(size);
            }
            Id::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION => {
                attributes.starts_early = value.programmaticStreamSerializationAllowed != 0;
            }
            // Hints, which change nothing here.
            Id::CU_LAUNCH_ATTRIBUTE_IGNORE
            | Id::CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW
            | Id::CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE
            | Id::CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT => {}
            _ => return Err(NOT_SUPPORTED),
        }
    }
    Ok(())
}

pub struct Layout {
    pub from: End,
    pub to: End,
    pub extent: Extent,
}

/// One end of a copy: its type, its host and device addresses, its pitch and its corner.
fn end(
    memory: CUmemorytype,
    host: *const c_void,
    device: u64,
    pitch: usize,
    [x, y]: [usize; 2],
) -> Outcome<End> {
    let (base, declared) = match memory {
        CUmemorytype::CU_MEMORYTYPE_HOST => (host.expose_provenance(), Declared::Host),
        CUmemorytype::CU_MEMORYTYPE_DEVICE => (device as usize, Declared::Device),
        CUmemorytype::CU_MEMORYTYPE_UNIFIED => (device as usize, Declared::Unified),
        _ => return Err(INVALID_VALUE),
    };
    let offset = y.checked_mul(pitch).and_then(|row| row.checked_add(x));
    let address = offset
        .and_then(|offset| base.checked_add(offset))
        .ok_or(INVALID_VALUE)?;
    Ok(End {
        address,
        pitch,
        height: 0,
        declared,
    })
}

/// `CUDA_MEMCPY2D` and `CUDA_MEMCPY3D` have these fields in common, but no trait.
macro_rules! layout {
    ($copy:expr) => {{
        let copy = $copy;
        let corners = ([copy.srcXInBytes, copy.srcY], [copy.dstXInBytes, copy.dstY]);
        Ok(Layout {
            from: end(
                copy.srcMemoryType,
                copy.srcHost,
                copy.srcDevice,
                copy.srcPitch,
                corners.0,
            )?,
            to: end(
                copy.dstMemoryType,
                copy.dstHost,
                copy.dstDevice,
                copy.dstPitch,
                corners.1,
            )?,
            extent: Extent::plane(copy.WidthInBytes, copy.Height),
        })
    }};
}

impl Layout {
    pub fn of_2d(copy: &CUDA_MEMCPY2D) -> Outcome<Self> {
        layout!(copy)
    }

    pub fn of_3d(copy: &CUDA_MEMCPY3D) -> Outcome<Self> {
        require(copy.Depth > 0, INVALID_VALUE)?;
        let plane: Outcome<Self> = layout!(copy);
        let Self { from, to, extent } = plane?;
        let stacked = |end: End, height: usize, z: usize| {
            let skipped = z.checked_mul(height)?.checked_mul(end.pitch)?;
            Some(End {
                address: end.address.checked_add(skipped)?,
                height,
                ..end
            })
        };
        Ok(Self {
            from: stacked(from, copy.srcHeight, copy.srcZ).ok_or(INVALID_VALUE)?,
            to: stacked(to, copy.dstHeight, copy.dstZ).ok_or(INVALID_VALUE)?,
            extent: Extent {
                rows: extent.rows.checked_mul(copy.Depth).ok_or(INVALID_VALUE)?,
                planes: copy.Depth,
                ..extent
            },
        })
    }
}

/// # Safety
/// Pageable memory that `copy` names must be valid during each launch.
pub unsafe fn copy(driver: &Driver, copy: &CUDA_MEMCPY3D) -> Outcome<Action> {
    let Layout { from, to, extent } = Layout::of_3d(copy)?;
    // SAFETY: the caller vouches for pageable memory.
    Ok(Action::Copy(Arc::new(unsafe {
        Transfer::new(&driver.memory, from, to, extent)
    }?)))
}

pub fn fill(driver: &Driver, fill: &CUDA_MEMSET_NODE_PARAMS) -> Outcome<Action> {
    let request = FillRequest {
        address: fill.dst as usize,
        pitch: fill.pitch,
        value: fill.value,
        element_bytes: fill.elementSize as usize,
        width: fill.width,
        rows: fill.height,
    };
    Fill::new(&driver.memory, request).map(Action::Fill)
}
