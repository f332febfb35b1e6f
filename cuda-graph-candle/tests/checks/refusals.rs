//! A step that cannot be replayed gets an error that says why, and candle goes on working.

use candle_core::{DType, Device, Result, Tensor};
use candle_nn::kv_cache::{ConcatKvCache, KvCache};

use crate::support::{assert_fails, noise, values, wrap};
use crate::{Check::Gpu, Checks, Outcome};

pub const CHECKS: Checks = &[
    ("reading_back", Gpu(reading_back)),
    ("growing_kv_cache", Gpu(growing_kv_cache)),
    ("keeping_a_tensor", Gpu(keeping_a_tensor)),
    ("position_on_the_host", Gpu(position_on_the_host)),
    ("large_upload", Gpu(large_upload)),
    ("other_devices", Gpu(other_devices)),
];

fn assert_refused(
    device: &Device,
    words: &str,
    step: impl FnMut([&Tensor; 1]) -> Result<Tensor> + Send + 'static,
) -> Outcome {
    let x = Tensor::ones((1, 1, 1, 4), DType::F32, device)?;
    let mut step = wrap(device, step)?;
    for _ in 0..2 {
        assert_fails(step.call([&x]), words);
        assert_eq!(values(&(&x + &x)?)?, [2.0; 4]);
    }
    drop(step);
    assert_eq!(values(&(&x + &x)?)?, [2.0; 4]);
    Ok(())
}

fn reading_back(device: &Device) -> Outcome {
    let words = "back to the host";
    assert_refused(device, words, |[x]| {
        x * f64::from(x.sum_all()?.to_scalar::<f32>()?)
    })?;
    assert_refused(device, words, |[x]| {
        x.device().synchronize().and_then(|()| x.sqr())
    })
}

fn growing_kv_cache(device: &Device) -> Outcome {
    let mut cache = ConcatKvCache::new(2);
    assert_refused(device, "FixedKvCache", move |[x]| {
        cache.append(x, x)?.0.sum(2)
    })?;
    let mut cache = KvCache::new(2, 16);
    assert_refused(device, "FixedKvCache", move |[x]| {
        cache.append(x, x)?.0.sum(2)
    })
}

fn keeping_a_tensor(device: &Device) -> Outcome {
    let mut kept = Vec::new();
    assert_refused(device, "keeps a tensor", move |[x]| {
        kept.push(x.sqr()?);
        x.neg()
    })
}

/// As an offset, as a scalar, as an upload, and as an offset that only cuBLAS sees.
fn position_on_the_host(device: &Device) -> Outcome {
    type Use = fn(&Tensor, &Tensor, usize) -> Result<Tensor>;
    let uses: [Use; 4] = [
        |x, table, at| x.flatten_all()? + table.get(at)?,
        |x, _, at| x + at as f64,
        |x, table, at| table.index_select(&Tensor::new(&[at as u32], x.device())?, 0),
        |x, table, at| x.reshape((1, 4))?.matmul(&table.narrow(0, 4 * at, 4)?),
    ];
    for using in uses {
        let (table, mut position) = (noise(0, (64, 4), device)?, 0);
        assert_refused(device, "a position", move |[x]| {
            position += 1;
            using(x, &table, position)
        })?;
    }
    Ok(())
}

fn large_upload(device: &Device) -> Outcome {
    assert_refused(device, "uploads more than", |[x]| {
        noise(0, 2000, x.device())
    })
}

fn other_devices(device: &Device) -> Outcome {
    assert_fails(wrap(&Device::Cpu, |[x]| x.sqr()), "Device::new_cuda");
    let on_cpu = noise(0, 4, &Device::Cpu)?;
    assert_fails(
        wrap(device, |[x]| x.sqr())?.call([&on_cpu]),
        "input 0 is on Cpu",
    );
    assert_refused(device, "output 0 is on Cpu", move |_| Ok(on_cpu.clone()))
}
