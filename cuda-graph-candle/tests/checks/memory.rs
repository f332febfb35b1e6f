//! The memory that a graph uses: its temporaries, and what is freed between calls.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use candle_core::cuda::cudarc::driver::DevicePtr;
use candle_core::quantized::{GgmlDType, QMatMul, QTensor};
use candle_core::{DType, Device, Storage, Tensor};
use candle_nn::{VarBuilder, linear_no_bias};

use crate::support::{noise, print_reports, values, wrap};
use crate::{Check::Gpu, Checks, Outcome};

pub const CHECKS: Checks = &[
    (
        "quantized_workspace_regrows",
        Gpu(quantized_workspace_regrows),
    ),
    ("weight_address_is_reused", Gpu(weight_address_is_reused)),
    ("weights_are_swapped", Gpu(weights_are_swapped)),
    ("cleared_temporaries_share", Gpu(cleared_temporaries_share)),
];

fn quantized_workspace_regrows(device: &Device) -> Outcome {
    let weight = QTensor::quantize(&noise(0, (64, 512), device)?, GgmlDType::Q8_0)?;
    let product = QMatMul::from_qtensor(weight)?;
    let eager = move |[x]: [&Tensor; 1]| x.tanh()?.apply(&product)?.relu();
    let mut step = wrap(device, eager.clone())?;
    let mut agree = |seed: usize, batch: usize| -> Outcome<u64> {
        let x = noise(seed, (batch, 512), device)?;
        assert_eq!(values(&step.call([&x])?)?, values(&eager([&x])?)?);
        Ok(step.stats().captures())
    };
    assert_eq!([agree(1, 1)?, agree(2, 1)?], [1, 1]);

    // Run eagerly, so that only the guard can know. One of the bystanders gets the old workspace.
    eager([&noise(3, (8, 512), device)?])?;
    let bystanders = (0..64).map(|_| Tensor::full(7f32, 144, device)?.contiguous());
    let bystanders = bystanders.collect::<Result<Vec<_>, _>>()?;
    assert_eq!([agree(4, 1)?, agree(5, 1)?], [2, 2]);
    for (seed, batch) in [(6, 8), (7, 8), (8, 1), (9, 1)] {
        agree(seed, batch)?;
    }
    print_reports(&step);
    assert_eq!(values(&Tensor::cat(&bystanders, 0)?)?, [7.0; 64 * 144]);
    Ok(())
}

fn weight_address_is_reused(device: &Device) -> Outcome {
    let filled = |value: f32| Tensor::from_vec(vec![value; 1024], 1024, device);
    let weight = Arc::new(Mutex::new(filled(2.0)?));
    let shared = weight.clone();
    let mut step = wrap(device, move |[x]| x * &*shared.lock().unwrap())?;
    let x = filled(10.0)?;
    for _ in 0..2 {
        assert_eq!(values(&step.call([&x])?)?, [20.0; 1024]);
    }

    let old = address(&weight.lock().unwrap())?;
    *weight.lock().unwrap() = filled(3.0)?;
    let mut squatters = vec![filled(f32::NAN)?];
    while address(&squatters[squatters.len() - 1])? != old {
        assert!(squatters.len() < 10_000, "the address was never reused");
        squatters.push(filled(f32::NAN)?);
    }
    for _ in 0..2 {
        assert_eq!(values(&step.call([&x])?)?, [30.0; 1024]);
    }
    assert_eq!(step.stats().captures(), 2);
    Ok(())
}

/// The recipe of the docs: the model shares its tensors with the map, so the graph stays.
fn weights_are_swapped(device: &Device) -> Outcome {
    let filled = |value: f32| Tensor::from_vec(vec![value; 4], (2, 2), device);
    let weights = HashMap::from([("weight".to_string(), filled(0.0)?)]);
    let builder = VarBuilder::from_tensors(weights.clone(), DType::F32, device);
    let model = linear_no_bias(2, 2, builder)?;
    let (mut step, x) = (wrap(device, move |[x]| x.apply(&model))?, filled(1.0)?);
    for value in [1.0, 2.0, 3.0] {
        let new = filled(value)?.flatten_all()?;
        weights["weight"].flatten_all()?.slice_set(&new, 0, 0)?;
        assert_eq!(values(&step.call([&x])?)?, [2.0 * value; 4]);
    }
    assert_eq!(step.stats().captures(), 1);
    Ok(())
}

/// Like the workspaces that cuBLAS clears for some products.
fn cleared_temporaries_share(device: &Device) -> Outcome {
    const LEN: usize = 1 << 16;
    let mut step = wrap(device, |[x]| {
        (0..16).try_fold(x.clone(), |x, _| {
            let workspace = Tensor::zeros(LEN, x.dtype(), x.device())?.narrow(0, 0, 1)?;
            workspace.slice_set(&(x + &workspace)?, 0, 0)?;
            workspace + 1.0
        })
    })?;
    for x in [1f32, 2.0, 3.0] {
        assert_eq!(
            values(&step.call([&Tensor::new(&[x], device)?])?)?,
            [x + 16.0]
        );
    }
    print_reports(&step);
    let lift = step
        .reports()
        .find_map(|it| it.lift())
        .ok_or("not lifted")?;
    assert!(lift.arena_bytes() <= 2 * lift.peak_bytes());
    Ok(())
}

fn address(tensor: &Tensor) -> Outcome<u64> {
    let Storage::Cuda(storage) = &*tensor.storage_and_layout().0 else {
        return Err("the tensor is not on a GPU".into());
    };
    let slice = storage.as_cuda_slice::<f32>()?;
    Ok(slice.device_ptr(slice.stream()).0)
}
