//! Repeatable tensors, and comparisons.

use std::hash::{DefaultHasher, Hash, Hasher};

use candle_core::{DType, Device, Result, Shape, Tensor};
use candle_nn::var_builder::SimpleBackend;
use candle_nn::{Init, VarBuilder};
use cuda_graph_candle::{Graphed, Outputs};

/// Values between -1 and 1 that depend only on `seed`.
pub fn noise(seed: impl Hash, shape: impl Into<Shape>, device: &Device) -> Result<Tensor> {
    let (shape, mut hasher) = (shape.into(), DefaultHasher::new());
    seed.hash(&mut hasher);
    let values = (0..shape.elem_count()).map(|at| {
        at.hash(&mut hasher);
        hasher.finish() as i16 as f32 / 32768.0
    });
    Tensor::from_vec(values.collect(), shape, device)
}

/// Weights that depend only on their names.
pub fn named_weights(device: &Device) -> VarBuilder<'static> {
    VarBuilder::from_backend(Box::new(Named), DType::F32, device.clone())
}

struct Named;

impl SimpleBackend for Named {
    fn get(&self, shape: Shape, name: &str, _: Init, _: DType, device: &Device) -> Result<Tensor> {
        let mean = if name.ends_with("norm.weight") {
            1.0
        } else {
            0.0
        };
        noise(name, shape, device)?.affine(0.3, mean)
    }

    fn get_unchecked(&self, name: &str, _: DType, _: &Device) -> Result<Tensor> {
        candle_core::bail!("{name} has no shape")
    }

    fn contains_tensor(&self, _: &str) -> bool {
        true
    }
}

pub fn wrap<const N: usize, O: Outputs>(
    device: &Device,
    step: impl FnMut([&Tensor; N]) -> Result<O> + Send + 'static,
) -> Result<Graphed<N, O>> {
    // SAFETY: the checks launch only candle's kernels, and free memory only between calls.
    unsafe { Graphed::new(device, step) }
}

pub fn values(tensor: &Tensor) -> Result<Vec<f32>> {
    tensor.flatten_all()?.to_dtype(DType::F32)?.to_vec1()
}

/// The largest difference between two tensors of one shape, or NaN if there is one.
pub fn distance(actual: &Tensor, expected: &Tensor) -> Result<f32> {
    assert_eq!(actual.shape(), expected.shape());
    let pairs = values(actual)?.into_iter().zip(values(expected)?);
    let differences = pairs.map(|(a, b)| (a - b).abs());
    Ok(differences.max_by(f32::total_cmp).unwrap_or(0.0))
}

pub fn print_reports<const N: usize, O: Outputs>(step: &Graphed<N, O>) {
    step.reports().for_each(|report| println!("{report}"));
    println!("{:?}", step.stats());
}

#[track_caller]
pub fn assert_fails<T>(result: Result<T>, words: &str) {
    let message = result.err().expect("it should have failed").to_string();
    println!("{message}");
    assert!(message.contains(words), "{words:?} is not in: {message}");
}
