//! A module's `__device__` and `__constant__` variables: as buffers, and as kernels reach them.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::{Arc, OnceLock, Weak};

use bytemuck::Pod;
use cuda_graph_ptx::analysis::{Analysis, Source, VariableUse};
use cuda_graph_ptx::ir::{ItemKind, Space, Variable};
use cuda_graph_ptx::rewrite::wait::Refusal;

use super::names::{self, Names};
use super::{Buffer, Code, Function, Memory, Module, Span};
use crate::error::{Error, Result};
use crate::order::Touch;
use crate::raw::{self, Owned};
use crate::util::{Attempt, lock};

/// Variables whose addresses are not known are ordered like one byte for each module, up here.
pub(crate) const UNLOCATED: u64 = 3 << 62;

/// A variable that the user has had as a buffer.
pub(super) struct Taken {
    symbol: String,
    name: String,
    range: Range<u64>,
    /// Shared by its buffers, so that a refresh finds them unchanged.
    memory: Weak<Memory>,
}

/// The variables that a kernel's PTX shows it to reach.
#[derive(Default)]
pub(super) struct Reached {
    /// `None` if it has no PTX that can be read.
    uses: OnceLock<Option<Vec<VariableUse>>>,
    /// Each with its id in the analysis.
    located: OnceLock<Vec<(usize, Touch)>>,
}

impl Module {
    /// A `__device__` or `__constant__` variable, as a buffer that keeps the module loaded. `name` is
    /// its symbol, or its name in C++, such as `solver::params`.
    ///
    /// From here on, a kernel of this module that uses the variable counts as reading or writing
    /// the buffer, so [`validate`](crate::Graph::validate) and the optimizer order it with other ops
    /// on that. Where the module has no PTX, each of its kernels is taken to use it.
    ///
    /// ```
    /// # use cuda_graph::{Context, Enqueue, Op};
    /// # let ctx = Context::new(0)?;
    /// # let mut stream = ctx.stream()?;
    /// # let ptx = ".version 7.0\n.target sm_75\n.address_size 64\n.const .f32 weights[2];";
    /// // The source has `__constant__ float weights[2];`.
    /// let weights = ctx.load_module(ptx)?.global::<f32>("weights")?;
    /// stream.enqueue(Op::upload(&[0.25, 0.75], &weights))?;
    /// assert_eq!(stream.read(&weights)?, [0.25, 0.75]);
    /// # Ok::<(), cuda_graph::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// No variable has that name, or several do. It is not a whole number of `T`s, or is not
    /// aligned for them.
    #[doc(
        alias = "cuModuleGetGlobal",
        alias = "cudaGetSymbolAddress",
        alias = "cudaMemcpyToSymbol"
    )]
    pub fn global<T: Pod>(&self, name: &str) -> Result<Buffer<T>> {
        let take = || {
            raw::refuse_in_callback()?;
            let (symbol, range) = self.code.find_variable(name)?;
            let declared = self.code.declarations().find(|it| *it.name == *symbol);
            check_layout::<T>(&range, declared)?;
            let may_be_constant = declared.is_none_or(|it| it.space == Space::Const);
            Buffer::whole(self.code.take(symbol, range, may_be_constant)).cast()
        };
        take().cannot(format_args!("get variable {name:?}"))
    }
}

fn check_layout<T>(range: &Range<u64>, declared: Option<&Variable>) -> Result<()> {
    let (element, size, align) = (std::any::type_name::<T>(), size_of::<T>(), align_of::<T>());
    let bytes = range.end - range.start;
    // An address can be aligned by luck, which the next build may not have.
    let aligned = declared.map_or(
        1 << range.start.trailing_zeros().min(32),
        Variable::alignment,
    );
    if size == 0 || !bytes.is_multiple_of(size as u64) {
        Err(Error::invalid(format_args!(
            "it has {bytes} bytes, which is no whole number of {element}, of {size} bytes each; \
             give the type that the source has, with `#[repr(C)]` on a struct"
        )))
    } else if aligned < align as u64 {
        Err(Error::invalid(format_args!(
            "it is aligned to {aligned} bytes, but {element} needs {align}; give the type that the \
             source has, or declare it with `__align__({align})`"
        )))
    } else {
        Ok(())
    }
}

impl Code {
    fn analysis(&self) -> Option<&Analysis> {
        self.ptx.as_ref()?.analysis().ok()
    }

    fn declarations(&self) -> impl Iterator<Item = &Variable> {
        let items = self.analysis().into_iter();
        items
            .flat_map(|it| &it.module().items)
            .filter_map(|item| match &item.kind {
                ItemKind::Variable(it) if matches!(it.space, Space::Global | Space::Const) => {
                    Some(it)
                }
                _ => None,
            })
    }

    /// The symbol and the bytes of the variable that a user means by `name`.
    fn find_variable(&self, name: &str) -> Result<(String, Range<u64>)> {
        let module = self.own_module()?;
        if let Some(range) = module.variable(name)? {
            return Ok((name.into(), range));
        }
        // The compiler's strings and tables have such names.
        let is_users = |name: &&str| !name.contains('$') && !name.starts_with("__");
        let names = Names::new(self.declarations().map(|it| &*it.name).filter(is_users));
        let symbol = match self.analysis() {
            Some(_) => names.find(name)?.map(String::from),
            None => Some(names::mangled_variable(name)),
        };
        if let Some(symbol) = symbol
            && let Some(range) = module.variable(&symbol)?
        {
            return Ok((symbol, range));
        }
        let advice = match self.analysis() {
            Some(_) => names.advice(name),
            None => "with no PTX to search, give all of its namespaces, or its symbol".into(),
        };
        Err(Error::invalid("the module has no such variable").note(advice))
    }

    fn take(self: &Arc<Self>, symbol: String, range: Range<u64>, is_constant: bool) -> Arc<Memory> {
        let mut all = lock(&self.taken);
        let known = all.iter().position(|it| it.symbol == symbol);
        let index = known.unwrap_or_else(|| {
            all.push(Taken {
                name: names::spelled(&symbol),
                symbol,
                range,
                memory: Weak::new(),
            });
            all.len() - 1
        });
        let taken = &mut all[index];
        taken.memory.upgrade().unwrap_or_else(|| {
            let owner = Owned::new(Box::new(Arc::clone(self)) as _, None);
            let span = Span::variable(self.heap.context(), owner, taken.range.clone(), is_constant);
            span.set_label(taken.name.clone());
            taken.memory = Arc::downgrade(&span.memory);
            span.memory
        })
    }
}

impl Function {
    fn uses(&self) -> Option<&[VariableUse]> {
        let read = || self.analysis().ok()?.variables(&self.name);
        self.variables.uses.get_or_init(read).as_deref()
    }

    /// All that it may do to module variables, as far as they are known.
    pub(crate) fn variables(&self) -> Result<Cow<'_, [(usize, Touch)]>> {
        let located = &self.variables.located;
        if located.get().is_none() {
            let _ = located.set(self.locate_variables()?);
        }
        let mut all = Cow::Borrowed(located.get().map_or(&[][..], Vec::as_slice));
        if self.uses().is_none() {
            for taken in &*lock(&self.code.taken) {
                all.to_mut()
                    .push((0, Touch::new(taken.range.clone(), true)));
            }
        }
        Ok(all)
    }

    /// Visits those of its variables that the user has had as buffers, each with its name. Unlike
    /// [`Self::variables`], this is grounds for an error, so two kernels conflict here only where
    /// their PTX shows that. One that cannot be read conflicts with any op but another like it.
    pub(crate) fn taken_variables(&self, mut visit: impl FnMut(&str, Touch)) {
        for taken in &*lock(&self.code.taken) {
            let (writes, is_atomic) = if let Some(uses) = self.uses() {
                let Some(used) = uses.iter().find(|it| *it.name == *taken.symbol) else {
                    continue;
                };
                self.change_to(used)
            } else {
                // This conflicts with any op on the buffer, but not with another such kernel.
                (true, true)
            };
            let touch = Touch::new(taken.range.clone(), writes);
            visit(&taken.name, touch.used(writes, is_atomic));
        }
    }

    /// Whether it may change a variable, and whether two such kernels may do so at once.
    fn change_to(&self, variable: &VariableUse) -> (bool, bool) {
        let Some(sure) = self.accesses().filter(|it| it.is_understood()) else {
            return (variable.may_write, variable.may_write);
        };
        let mut all = sure.sources.iter();
        match all.find(|it| it.source == Source::Variable(variable.id)) {
            Some(it) if variable.may_write && (it.writes || it.atomics) => {
                (true, !it.writes && !it.reads)
            }
            _ => (false, false),
        }
    }

    /// No copy that has been planned takes more addresses of variables than this.
    #[inline]
    pub(crate) fn most_added_arguments(&self) -> usize {
        self.variables.located.get().map_or(0, Vec::len)
    }

    fn locate_variables(&self) -> Result<Vec<(usize, Touch)>> {
        let raw = &self.entry.raw;
        let touch = |id, name: Option<&str>, writes| {
            let range = match name.map(|name| raw.variable(name)).transpose()?.flatten() {
                Some(range) => range,
                None => raw
                    .module_number()
                    .map(|it| UNLOCATED + it..UNLOCATED + it + 1)?,
            };
            Ok((id, Touch::new(range, writes)))
        };
        match self.uses() {
            Some(uses) => (uses.iter())
                .map(|it| touch(it.id, Some(&it.name), it.may_write))
                .collect(),
            None if self.analysis().is_err_and(|it| it == Refusal::NoPtx) => Ok(Vec::new()),
            // Text that could not be read may use any.
            None => Ok(vec![touch(0, None, true)?]),
        }
    }

    pub(super) fn variable_address(&self, name: &str) -> Result<u64> {
        let missing = || {
            Error::unsupported(format_args!(
                "the driver does not know its variable `{name}`"
            ))
        };
        Ok(self.entry.raw.variable(name)?.ok_or_else(missing)?.start)
    }
}
