//! A step that cannot be replayed gets an error that says why, and candle goes on working.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use candle_core::{DType, Device, Result, Tensor};
use candle_nn::kv_cache::{ConcatKvCache, KvCache};

use crate::support::{assert_fails, noise, values, wrap};
use crate::{Check::Gpu, Checks, Outcome};

pub const CHECKS: Checks = &[
    ("reading_back", Gpu(reading_back)),
    ("growing_kv_cache", Gpu(growing_kv_cache)),
    ("keeping_a_tensor", Gpu(keeping_a_tensor)),
    ("keeping_an_input", Gpu(keeping_an_input)),
    ("other_shapes_go_on", Gpu(other_shapes_go_on)),
    ("panic_while_recording", Gpu(panic_while_recording)),
    ("position_on_the_host", Gpu(position_on_the_host)),
    ("large_upload", Gpu(large_upload)),
    ("other_devices", Gpu(other_devices)),
];

/// Also asserts that the second call does not run the step.
fn assert_refused(
    device: &Device,
    words: &str,
    mut step: impl FnMut([&Tensor; 1]) -> Result<Tensor> + Send + 'static,
) -> Outcome {
    let x = Tensor::ones((1, 1, 1, 4), DType::F32, device)?;
    let runs = Arc::new(AtomicUsize::new(0));
    let counted = runs.clone();
    let mut step = wrap(device, move |inputs| {
        counted.fetch_add(1, Relaxed);
        step(inputs)
    })?;
    for is_first in [true, false] {
        assert_fails(step.call([&x]), words);
        assert_eq!(runs.swap(0, Relaxed) > 0, is_first);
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
    for has_prompt in [false, true] {
        let mut cache = ConcatKvCache::new(2);
        if has_prompt {
            let prompt = noise(0, (1, 1, 1, 4), device)?;
            cache.append(&prompt, &prompt)?;
        }
        assert_refused(device, "FixedKvCache", move |[x]| {
            cache.append(x, x)?.0.sum(2)
        })?;
    }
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

/// As it is or as a view, for the next call or for one after both recordings.
fn keeping_an_input(device: &Device) -> Outcome {
    type Keep = fn(&Tensor) -> Result<Tensor>;
    let cases: [(Keep, usize); 3] = [
        (|x| Ok(x.clone()), 1),
        (|x| x.narrow(3, 1, 1), 1),
        (|x| Ok(x.clone()), 4),
    ];
    for (keep, delay) in cases {
        let mut earlier = vec![Tensor::zeros((), DType::F32, device)?; delay];
        assert_refused(device, "keeps an input", move |[x]| {
            earlier.push(keep(x)?);
            x.broadcast_sub(&earlier.remove(0))
        })?;
    }

    // The cure that the error names.
    let previous = Tensor::zeros(1, DType::F32, device)?;
    let mut step = wrap(device, move |[x]| {
        let change = (x - &previous)?;
        previous.slice_set(x, 0, 0).map(|()| change)
    })?;
    for (x, change) in [(1f32, 1.0), (4.0, 3.0), (9.0, 5.0)] {
        assert_eq!(
            values(&step.call([&Tensor::new(&[x], device)?])?)?,
            [change]
        );
    }
    Ok(())
}

/// A refusal holds for its shapes only, and until `clear`.
fn other_shapes_go_on(device: &Device) -> Outcome {
    let stride = Arc::new(AtomicUsize::new(1));
    let (shared, mut position) = (stride.clone(), 0);
    let mut step = wrap(device, move |[x]| {
        position += shared.load(Relaxed);
        x + position as f64
    })?;
    let [one, two] = [1, 2].map(|len| Tensor::zeros(len, DType::F32, device));
    let (one, two) = (one?, two?);
    assert_fails(step.call([&one]), "a position");
    stride.store(0, Relaxed);
    assert_eq!(values(&step.call([&two])?)?, [3.0; 2]);
    assert_fails(step.call([&one]), "a position");
    step.clear();
    assert_eq!(values(&step.call([&one])?)?, [3.0]);
    Ok(())
}

fn panic_while_recording(device: &Device) -> Outcome {
    let mut runs = 0;
    let mut step = wrap(device, move |[x]| {
        runs += 1;
        assert!(runs != 2, "this panic is expected");
        x.neg()
    })?;
    let x = Tensor::new(&[1f32], device)?;
    assert!(catch_unwind(AssertUnwindSafe(|| step.call([&x]))).is_err());
    assert_fails(step.call([&x]), "panicked while it was recorded");
    assert_eq!(values(&(&x + &x)?)?, [2.0]);
    Ok(())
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
