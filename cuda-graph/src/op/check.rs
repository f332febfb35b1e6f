//! Refuses a bad op before the driver hears of it, since a refused call would break a capture.

use super::copies::CopyWork;
use super::kernel::check_sizes;
use super::work::Pending;
use super::{Builtin, Form, KernelCall, Op, Program, Value, Work};
use crate::error::{Error, ErrorKind, Result};
use crate::raw::Geometry;
use crate::resource::{Context, Span};
use crate::util::lock;

impl Op {
    /// Checks the op for `context`, and gives pending work its final form.
    #[inline]
    pub(crate) fn prepare(&mut self, context: &Context) -> Result<()> {
        let (mut owned, mut is_packed, raw) = (Ok(()), false, &**context.raw());
        self.own_spans_and(
            |span, _| {
                if !raw.is(&span.memory.context) {
                    owned = context.check_owns("buffer", &span.memory.context);
                }
            },
            || is_packed = true,
        );
        owned?;
        if is_packed {
            self.prepare_packed()?;
        }
        match &mut self.work {
            Work::Kernel(call) => {
                check_call(context, call)?;
                call.function
                    .required_cluster()
                    .map(|it| call.required_cluster = it)
            }
            _ => self.prepare_other(context),
        }
    }

    #[cold]
    fn prepare_packed(&mut self) -> Result<()> {
        let args = self.kernel().into_iter().flat_map(|call| &call.args);
        for (number, arg) in (1..).zip(args) {
            if let Value::Packed(packed) = &arg.0
                && let Some(problem) = &packed.problem
            {
                let message = format_args!("in argument {number}, {problem}");
                return Err(Error::new(problem.kind(), message));
            }
        }
        // Only an op with extras is searched for claims, which spares ordinary calls that search.
        if self.pointees().any(|it| it.span.memory.is_guarded()) {
            self.extras_mut();
        }
        Ok(())
    }

    fn prepare_other(&mut self, context: &Context) -> Result<()> {
        match &self.work {
            Work::Pending(pending) => self.work = finish(context, pending)?,
            Work::Copy(copy) => copy.check()?,
            Work::Record(event) => context.check_owns("event", &event.raw().context)?,
            Work::Host(callback) => {
                *lock(&callback.label) = self.label.as_deref().map(String::from)
            }
            Work::Nested(nested) => nested
                .bodies
                .iter()
                .try_for_each(|body| context.check_owns("graph", &body.context))?,
            _ => {}
        }
        Ok(())
    }

    /// Refuses what the body of a conditional may not hold.
    pub(crate) fn check_fits_body(&self) -> Result<()> {
        match self.form() {
            form @ (Form::Host | Form::Record | Form::Wait) => Err(Error::invalid(format_args!(
                "the body of a branch or loop runs on the device alone, so it cannot hold the {}; {}",
                self.kind,
                match form {
                    Form::Host => "enqueue it before the branch or loop, or after",
                    _ => "to run parts of a body side by side, use `fork`",
                }
            ))),
            // The bodies of a conditional were checked as they were recorded.
            Form::Nested if self.control().is_none() => {
                let mut inner = self.bodies().iter().flat_map(Program::ops);
                inner.try_for_each(Self::check_fits_body)
            }
            _ => Ok(()),
        }
    }
}

fn finish(context: &Context, pending: &Pending) -> Result<Work> {
    let upload = |to: &Span, bytes: &[u8], element| {
        if to.bytes == 0 {
            return Ok(Work::Empty);
        }
        let from = Span::staging(context, bytes.len(), Some(bytes))?;
        Ok(Work::Copy(CopyWork {
            from,
            to: to.clone(),
            element,
            rows: None,
        }))
    };
    match pending {
        Pending::Peer(_) => Err(Error::unsupported(
            "a graph has one device, so it cannot hold a copy between two; enqueue the copy on a \
             stream between launches, and order it with events",
        )),
        Pending::Invalid(error) => Err(error.clone()),
        Pending::Upload { to, bytes, element } => {
            check_lengths(bytes.len(), to.bytes, *element)?;
            upload(to, bytes, *element)
        }
        Pending::Fill { to, pattern } => match Builtin::fill(context, to, pattern)? {
            Some(call) => Ok(Work::Kernel(call)),
            None => {
                let mut bytes = Vec::new();
                bytes
                    .try_reserve_exact(to.bytes)
                    .map_err(|error| Error::new(ErrorKind::OutOfMemory, error))?;
                bytes.extend(pattern.iter().cycle().take(to.bytes));
                upload(to, &bytes, pattern.len())
            }
        },
    }
}

pub(super) fn check_lengths(from: usize, to: usize, element: usize) -> Result<()> {
    if from == to {
        return Ok(());
    }
    let (from, to) = (from / element, to / element);
    Err(Error::invalid(format_args!(
        "the source has {from} elements, but the destination has {to}; slice the longer one"
    )))
}

#[inline]
fn check_call(context: &Context, call: &KernelCall) -> Result<()> {
    let (entry, name) = (&call.function.entry, &call.function.name);
    context.check_owns("kernel", &entry.raw.context)?;
    check_sizes(&call.function, call.args.iter().map(|arg| arg.size()))?;
    if call.launch.is_empty {
        return Ok(());
    }
    let (geometry, device) = (&call.launch.geometry, context.device());
    let (threads, max_threads) = (geometry.threads(), entry.raw.max_threads);
    if threads > max_threads.into() {
        let message = format_args!(
            "block of {threads} threads, but `{name}` allows {max_threads} on this device"
        );
        return Err(Error::invalid(message));
    }
    for (what, sides, limits) in [
        ("grid", &geometry.grid, &device.max_grid),
        ("block", &geometry.block, &device.max_block),
    ] {
        if sides
            .iter()
            .zip(limits)
            .any(|(&side, &limit)| side == 0 || side > limit)
        {
            return Err(Error::invalid(format_args!(
                "{what} of {sides:?}, but each side must be from 1 to {limits:?}"
            )));
        }
    }
    if geometry.shared > 0 {
        let (shared, max_shared) = (geometry.shared, entry.max_shared());
        if shared > max_shared {
            let message = format_args!(
                "{shared} bytes of shared memory, but `{name}` allows {max_shared} on this device"
            );
            return Err(Error::invalid(message));
        }
        entry.allow_shared(shared)?;
    }
    if let Some(cluster) = geometry.cluster {
        check_cluster(context, geometry, cluster)?;
        call.function.check_cluster_size(geometry)?;
    }
    if let Some(priority) = geometry.priority {
        context.check_priority(priority)?;
    }
    if geometry.cooperative {
        if !device.has_cooperative_launch {
            return Err(Error::unsupported("this device has no cooperative launch"));
        }
        let (blocks, room) = (
            geometry.blocks(),
            entry.raw.resident_blocks(threads as u32, geometry.shared)?,
        );
        if blocks > room {
            let message = format_args!(
                "cooperative launch of {blocks} blocks, but this device runs {room} of `{name}` at once"
            );
            return Err(Error::invalid(message));
        }
    }
    Ok(())
}

fn check_cluster(context: &Context, geometry: &Geometry, cluster: [u32; 3]) -> Result<()> {
    let (major, minor) = context.compute_capability();
    if major < 9 {
        return Err(Error::unsupported(format_args!(
            "clusters need compute capability 9.0, but this device has {major}.{minor}"
        )));
    }
    let divides = geometry
        .grid
        .iter()
        .zip(cluster)
        .all(|(side, part)| side.is_multiple_of(part));
    if !divides {
        return Err(Error::invalid(format_args!(
            "cluster of {cluster:?}, but it must divide the grid of {:?}",
            geometry.grid,
        )));
    }
    Ok(())
}
