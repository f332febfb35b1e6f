//! What a step may return.

use candle_core::Tensor;

/// What a wrapped step may return: a `Tensor`, or an array or a `Vec` of them.
pub trait Outputs: Sealed {}

impl Outputs for Tensor {}
impl Outputs for Vec<Tensor> {}
impl<const N: usize> Outputs for [Tensor; N] {}

pub trait Sealed: Sized {
    fn into_list(self) -> Vec<Tensor>;

    /// `None` if the list has the wrong length.
    fn from_list(list: Vec<Tensor>) -> Option<Self>;
}

impl Sealed for Tensor {
    fn into_list(self) -> Vec<Tensor> {
        vec![self]
    }

    fn from_list(list: Vec<Tensor>) -> Option<Self> {
        list.try_into().ok().map(|[only]: [Tensor; 1]| only)
    }
}

impl Sealed for Vec<Tensor> {
    fn into_list(self) -> Vec<Tensor> {
        self
    }

    fn from_list(list: Vec<Tensor>) -> Option<Self> {
        Some(list)
    }
}

impl<const N: usize> Sealed for [Tensor; N] {
    fn into_list(self) -> Vec<Tensor> {
        self.into()
    }

    fn from_list(list: Vec<Tensor>) -> Option<Self> {
        list.try_into().ok()
    }
}
