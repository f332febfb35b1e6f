//! The functions of a graph's kernels, each with the PTX that was registered for it.

use std::collections::HashMap;
use std::sync::Arc;

use cuda_graph_ptx::rewrite::wait::Refusal;

use super::{Kept, Lift};
use crate::error::Result;
use crate::raw::{KernelNode, RawFunction};
use crate::resource::{Code, Context, Function, Opened};
use crate::util::Attempt;

pub(super) struct Functions<'a> {
    context: &'a Context,
    /// Each image, with the code of the functions that it is the PTX of.
    images: Vec<(Arc<Opened>, Arc<Code>)>,
    without_ptx: Arc<Code>,
    /// By handle, each with how many images fit it.
    known: HashMap<usize, (Arc<Function>, usize)>,
}

impl<'a> Functions<'a> {
    pub(super) fn new(context: &'a Context, known: &Lift, kept: &Arc<Kept>) -> Result<Self> {
        let code = |image| Code::lifted(context.heap(), kept.owner(), image);
        let mut opened = Vec::new();
        for (index, image) in known.images.iter().enumerate() {
            let image = image.open(context.raw());
            opened.push(image.cannot(format_args!("read image {} of `Lift::ptx`", index + 1))?);
        }
        Ok(Self {
            context,
            images: (opened.iter().map(|it| (Arc::clone(it), code(Some(it))))).collect(),
            without_ptx: code(None),
            known: HashMap::new(),
        })
    }

    /// A warning for each image that may have the PTX of `name`, but cannot be read.
    pub(super) fn unreadable(&self, name: &str) -> impl Iterator<Item = String> {
        (1..).zip(&self.images).filter_map(move |(number, (image, _))| {
            let refusal = image.refusal(name)?;
            let cure = match refusal {
                Refusal::NoPtx => {
                    "; give PTX text or, if the fatbin is compressed, as nvcc makes it by default, \
                     turn on the `compressed-fatbin` feature"
                }
                _ => "",
            };
            Some(format!("image {number} of `Lift::ptx` cannot be read: {refusal}{cure}"))
        })
    }

    /// Also counts the images that fit it. It has PTX only if one does.
    pub(super) fn of(&mut self, node: &KernelNode) -> Result<(Arc<Function>, usize)> {
        if let Some(known) = self.known.get(&node.function.addr()) {
            return Ok(known.clone());
        }
        // SAFETY: the node is of a graph of this context, whose functions live as long as what its
        // foreign work keeps. The code keeps that too.
        let raw = unsafe { RawFunction::describe(self.context.raw(), node.function) }?;
        let name = raw.name()?;
        let layout = || (node.arguments.iter()).map(|it| (it.0 as u64, it.1.len() as u64));
        let fitting = Vec::from_iter(self.images.iter().filter(|(image, _)| {
            let entry = image.entry(&name);
            entry.is_some_and(|it| {
                it.parameters
                    .iter()
                    .map(|it| (it.offset, it.size))
                    .eq(layout())
            })
        }));
        let code = match fitting[..] {
            [(_, code)] => code,
            _ => &self.without_ptx,
        };
        let found = (Function::new(Arc::clone(code), raw, name), fitting.len());
        self.known.insert(node.function.addr(), found.clone());
        Ok(found)
    }
}
