//! The tensors through which values enter and leave a graph.

use candle_core::{DType, Result, Tensor, bail};

/// What tells a step's graphs apart: the type and shape of each input.
pub(crate) type Signature = Vec<(DType, Vec<usize>)>;

pub(crate) fn signature<'a>(tensors: impl IntoIterator<Item = &'a Tensor>) -> Signature {
    let describe = |tensor: &Tensor| (tensor.dtype(), tensor.dims().to_vec());
    tensors.into_iter().map(describe).collect()
}

/// The inputs and outputs whose addresses a graph holds. All are contiguous.
pub(crate) struct Fixed<const N: usize> {
    pub inputs: [Tensor; N],
    pub outputs: Vec<Tensor>,
}

impl<const N: usize> Fixed<N> {
    pub fn bytes(&self) -> usize {
        let bytes = |tensor: &Tensor| tensor.elem_count() * tensor.dtype().size_in_bytes();
        self.inputs.iter().chain(&self.outputs).map(bytes).sum()
    }
}

/// New tensors with the values of `sources`, made as [`overwrite`] will later fill them, so that
/// candle has loaded all that this takes.
pub(crate) fn duplicate(sources: &[&Tensor]) -> Result<Vec<Tensor>> {
    let zeros = sources.iter().map(|source| source.zeros_like());
    let targets = zeros.collect::<Result<Vec<_>>>()?;
    overwrite(&targets, sources)?;
    Ok(targets)
}

pub(crate) fn overwrite(targets: &[Tensor], sources: &[&Tensor]) -> Result<()> {
    let fits = |(to, from): (&Tensor, &&Tensor)| to.shape() == from.shape();
    if targets.len() != sources.len() || !targets.iter().zip(sources).all(fits) {
        bail!("it returned {targets:?} and then {sources:?}");
    }
    for (target, source) in targets.iter().zip(sources) {
        if target.elem_count() > 0 {
            let source = source.detach().contiguous()?.flatten_all()?;
            target.flatten_all()?.slice_set(&source, 0, 0)?;
        }
    }
    Ok(())
}
