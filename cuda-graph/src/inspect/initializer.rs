//! Puts back the first contents of the buffers that were made during a recording.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use crate::error::Result;
use crate::graph::Graph;
use crate::lower;
use crate::op::{Builtin, Op, Program, Work};
use crate::resource::{Buffer, Memory};
use crate::stream::StreamHandle;
use crate::util::Attempt;

/// What a graph does with one buffer.
struct Use {
    memory: Arc<Memory>,
    is_written: bool,
    /// Whether its first op sets every byte of it, at every launch.
    starts_afresh: bool,
}

/// The buffers that were made while `program` was recorded, and in which one launch may leave
/// something for the next. A kernel may skip any byte of an output, so it counts as reading it.
fn left_changed(program: &Program) -> impl Iterator<Item = Arc<Memory>> {
    let mut serials: HashSet<u64> = program.serials().collect();
    // A child that was recorded before the graph has its buffers once, wherever it runs.
    let first = program.serials().min().unwrap_or(0);
    let (mut uses, mut has_unknown) = (BTreeMap::new(), false);
    for top in program.ops() {
        top.walk(&mut |op| {
            let inner = op.bodies().iter().flat_map(Program::serials);
            serials.extend(inner.filter(|&serial| serial > first));
            has_unknown |= op.is_opaque() || op.hidden_accesses().is_some();
            let mut note = |memory: &Arc<Memory>, writes| {
                if serials.contains(&memory.made_in) {
                    let first_use = || Use {
                        memory: Arc::clone(memory),
                        is_written: false,
                        starts_afresh: sets_all_of(top, memory)
                            && !(has_unknown && memory.is_exposed()),
                    };
                    uses.entry(memory.address)
                        .or_insert_with(first_use)
                        .is_written |= writes;
                }
            };
            op.own_spans(|span, writes| {
                // A loop sets its own count before it reads it.
                if !(writes && Builtin::is_loop_turn(op)) {
                    note(&span.memory, writes || op.is_opaque());
                }
            });
            op.hidden_writes()
                .for_each(|(_, it)| note(&it.memory, true));
            op.undeclared_buffers().iter().for_each(|it| note(it, true));
        });
    }
    // Such work may write whatever it could have been told the address of.
    for memory in has_unknown
        .then(|| Memory::exposed_in(&serials))
        .into_iter()
        .flatten()
    {
        let first_use = Use {
            memory,
            is_written: true,
            starts_afresh: false,
        };
        let known = uses.entry(first_use.memory.address);
        known.or_insert(first_use).is_written = true;
    }
    let uses = uses.into_values();
    uses.filter(|it| it.is_written && !it.starts_afresh)
        .map(|it| it.memory)
}

fn sets_all_of(op: &Op, memory: &Memory) -> bool {
    let to = match &op.work {
        Work::Fill(fill) => &fill.to,
        Work::Copy(copy) if copy.rows.is_none() => &copy.to,
        _ => return false,
    };
    (to.address, to.end()) == (memory.address, memory.end())
}

impl Graph {
    /// A graph that puts back the first contents of the buffers that were made during this graph's
    /// recording and that its ops write, or `None` if none needs that. Launch it before each launch
    /// of this graph, which then starts as the step does when it runs eagerly and makes them anew.
    ///
    /// Call this before the first launch: it queues on `stream` a copy of each such buffer that was
    /// made from values or is pinned. Opaque work is taken to write every buffer whose address was
    /// asked for. Buffers that another thread made are left out, and so are those of a
    /// [slot](crate::Context::slot).
    ///
    /// ```
    /// # use cuda_graph::{CaptureMode, Context, Enqueue, Op};
    /// # let ctx = Context::new(0)?;
    /// # let mut stream = ctx.stream()?;
    /// let mut capture = stream.begin_capture(CaptureMode::ThreadLocal)?;
    /// let pair = ctx.buffer_from(&[1u32, 2])?;
    /// capture.enqueue(Op::copy(&pair.slice(..1)?, &pair.slice(1..)?))?;
    /// capture.enqueue(Op::fill(&pair.slice(..1)?, 9))?;
    /// let graph = capture.end()?;
    /// let reset = graph.buffer_initializer(&stream)?.expect("the ops write `pair`").instantiate()?;
    /// let exec = graph.instantiate()?;
    /// for _ in 0..2 {
    ///     reset.launch(&stream)?;
    ///     exec.launch(&stream)?;
    ///     assert_eq!(stream.read(&pair)?, [9, 1]);
    /// }
    /// # Ok::<(), cuda_graph::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// There is no memory for a copy, or `stream` refuses it or is recording.
    pub fn buffer_initializer(&self, stream: &StreamHandle) -> Result<Option<Self>> {
        let mut reset = None;
        let mut add = |memory: Arc<Memory>| {
            let (was_zeroed, buffer) = (
                memory.was_zeroed() && !memory.is_on_host(),
                Buffer::whole(memory),
            );
            let op = if was_zeroed {
                Op::fill(&buffer, 0)
            } else {
                let saved = self.context.buffer_zeroed(buffer.len())?;
                lower::run(&stream.0, Op::copy(&buffer, &saved))?;
                Op::copy(&saved, &buffer)
            };
            let reset = reset.get_or_insert_with(|| Self::new(&self.context));
            reset.add(op, &[]).map(drop)
        };
        let added = left_changed(&self.program).try_for_each(&mut add);
        added.map(|()| reset).cannot("save the graph's buffers")
    }
}
