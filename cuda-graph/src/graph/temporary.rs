//! Buffers that live only inside a recording.

use std::collections::HashMap;

use bytemuck::Pod;

use super::Graph;
use crate::error::Result;
use crate::op::Program;
use crate::record::Route;
use crate::resource::{Buffer, Context, bytes_of};
use crate::util::Attempt;

pub(super) fn take<T: Pod>(
    context: &Context,
    route: Option<Route>,
    len: usize,
) -> Result<Buffer<T>> {
    let take = || match (route, bytes_of::<T>(len)?) {
        (Some(route), bytes @ 1..) => Ok(Buffer::new(route.enter()?.temporary(bytes)?, len)),
        _ => context.buffer_zeroed(len),
    };
    take().cannot("take a temporary")
}

impl Program {
    /// For when a second graph comes to have these ops. A refresh of either then takes new memory,
    /// so that the two can run at once. A child graph's were shared when it became one.
    pub(crate) fn share_temporaries(&self) {
        self.spans_outside_children(&mut |span| span.memory.share_chunk());
    }
}

impl Graph {
    /// The device memory that the graph's [temporaries](crate::EnqueueExt::temporary) take. Its
    /// clones share that, as they do all its buffers, until one of them is refreshed.
    pub fn temporary_bytes(&self) -> usize {
        let mut sizes = HashMap::new();
        for op in self.program.ops() {
            op.walk(&mut |op| {
                op.own_spans(|span, _| {
                    sizes.extend(
                        span.memory
                            .as_chunk()
                            .map(|(serial, it)| (serial, it.len())),
                    );
                });
            });
        }
        sizes.into_values().sum()
    }
}
