//! Runs of dependent launches, each in one real block with a barrier between its stages.
//!
//! The parameters hold a row for each launch. Runs of one shape lie together, and share their code.

use std::fmt::Write;

use super::body::Body;
use super::module::{Bodies, HEADER_BYTES, check_size, coordinates, quotient, remainder};
use super::stages::{self, Seats, Shape};
use super::{Form, Member, Merged, Slots};
use crate::Refusal;
use crate::rewrite::kernel::MOST_PARAMETER_BYTES;
use crate::rewrite::wait::Trigger;

/// Up to this many instructions, every stage has its own code, whose parameters are at fixed places.
/// Beyond it, stages that repeat become loops.
const UNROLLED: usize = 2048;

/// About what the code around one pasted body adds to it.
const SURROUNDINGS: usize = 4;

/// The runs that share one copy of the code.
struct Group {
    stages: Vec<Vec<Shape>>,
    /// For each run, the index among all the members of its first.
    runs: Vec<usize>,
}

/// Makes one launch of `runs`, none of which may depend on another. A run is a list of stages, and
/// a stage a list of launches that do not depend on each other. [`Merged::slots`] lists the members
/// run by run, and stage by stage.
///
/// # Errors
///
/// What [`check`](super::check) says of a member, or that they are too many.
pub fn in_one_block(
    runs: &[Vec<Vec<Member<'_>>>],
    waits: bool,
    trigger: Trigger,
) -> Result<Merged, Refusal> {
    let members: Vec<&Member<'_>> = runs.iter().flatten().flatten().collect();
    let mut bodies = Bodies::new(&members, Form::InOneBlock)?;
    let row_bytes: usize = bodies
        .of_member
        .iter()
        .map(|&it| bodies.all[it].row_bytes.max(1))
        .sum();
    if row_bytes as u64 > MOST_PARAMETER_BYTES {
        return Err(Refusal::NoRoom);
    }
    let groups = group(runs, &bodies);
    let prologue = bodies.prologue(waits, trigger);
    let mut writer = Writer {
        bodies: &bodies.all,
        code: format!("\tmov.u32 %thread, %tid.x;\n\tmov.u32 %index, %ctaid.x;\n{prologue}"),
        size: 0,
        threads: 0,
        shared_bytes: 0,
    };

    let mut slots = vec![Slots::default(); members.len()];
    let (mut bytes, mut blocks) = (HEADER_BYTES, 0);
    for (number, group) in groups.iter().enumerate() {
        let first_row = bytes;
        for &first in &group.runs {
            for (slots, shape) in slots[first..].iter_mut().zip(group.stages.iter().flatten()) {
                *slots = bodies.all[shape.body].slots(bytes);
                bytes += bodies.all[shape.body].row_bytes;
            }
        }
        let (code, end) = (&mut writer.code, blocks + group.runs.len());
        let is_last = number + 1 == groups.len();
        if !is_last {
            _ = writeln!(
                code,
                "\tsetp.ge.u32 %test, %index, {end};\n\t@%test bra.uni $next{number};"
            );
        }
        _ = writeln!(code, "\tadd.s64 %rows, %arguments, {first_row};");
        if group.runs.len() > 1 {
            let stride = (bytes - first_row) / group.runs.len();
            _ = writeln!(
                code,
                "\tsub.u32 %a, %index, {blocks};\n\tmad.wide.u32 %rows, %a, {stride}, %rows;"
            );
        }
        writer.run(&group.stages)?;
        if !is_last {
            _ = writeln!(writer.code, "\tret;\n$next{number}:");
        }
        blocks = end;
    }
    let Writer {
        code,
        threads,
        shared_bytes,
        ..
    } = writer;
    Ok(Merged {
        text: bodies.print(&code, bytes, [threads, 1, 1])?,
        name: bodies.name,
        grid: [blocks as u32, 1, 1],
        block: [threads, 1, 1],
        dynamic_shared: shared_bytes,
        parameters: vec![0; bytes],
        slots,
    })
}

fn group(runs: &[Vec<Vec<Member<'_>>>], bodies: &Bodies<'_>) -> Vec<Group> {
    let (mut groups, mut next) = (Vec::<Group>::new(), 0);
    for run in runs {
        let first = next;
        let mut stages = Vec::new();
        for stage in run.iter().filter(|stage| !stage.is_empty()) {
            let shapes = stage.iter().zip(&bodies.of_member[next..]);
            stages.push(
                shapes
                    .map(|(member, &body)| shape(member, body, &bodies.all[body]))
                    .collect(),
            );
            next += stage.len();
        }
        match groups.iter_mut().find(|group| group.stages == stages) {
            Some(group) => group.runs.push(first),
            None if stages.is_empty() => {}
            None => groups.push(Group {
                stages,
                runs: vec![first],
            }),
        }
    }
    groups
}

fn shape(member: &Member<'_>, index: usize, body: &Body<'_>) -> Shape {
    let shared_alignment = body.shared_alignment as u32;
    let shared_bytes = body.shared_bytes(member).next_multiple_of(shared_alignment);
    Shape {
        body: index,
        grid: member.grid,
        block: member.block,
        dynamic_shared: member.dynamic_shared,
        width: member.threads().next_multiple_of(32),
        blocks: member.blocks(),
        shared_bytes,
        shared_alignment,
        synchronizes: body.has_barriers || shared_bytes > 0,
    }
}

struct Writer<'a> {
    bodies: &'a [Body<'a>],
    code: String,
    /// The instructions so far.
    size: usize,
    /// What the real block needs so far.
    threads: u32,
    shared_bytes: u32,
}

impl Writer<'_> {
    fn run(&mut self, mut stages: &[Vec<Shape>]) -> Result<(), Refusal> {
        let sizes = stages
            .iter()
            .flatten()
            .map(|it| self.bodies[it.body].size + SURROUNDINGS);
        let is_large = self.size + sizes.sum::<usize>() > UNROLLED;
        while !stages.is_empty() {
            let (period, times) = if is_large {
                stages::repetition(stages)
            } else {
                (1, 1)
            };
            let label = self.size;
            if times > 1 {
                _ = writeln!(self.code, "\tmov.u32 %turn, {times};\n$again{label}:");
            }
            for (index, stage) in stages[..period].iter().enumerate() {
                for (shape, seats) in stage.iter().zip(stages::deal(stage)) {
                    self.member(shape, seats)?;
                }
                if times > 1 || index + 1 < stages.len() {
                    self.code.push_str("\tbar.sync 0;\n");
                }
            }
            if times > 1 {
                _ = writeln!(
                    self.code,
                    "\tsub.u32 %turn, %turn, 1;\n\tsetp.ne.u32 %test, %turn, 0;\n\t@%test bra.uni $again{label};"
                );
            }
            stages = &stages[period * times..];
        }
        Ok(())
    }

    /// Runs the blocks of one member, whose row is at `%rows`, and moves that on to the next.
    fn member(&mut self, shape: &Shape, seats: Seats) -> Result<(), Refusal> {
        let (body, code, label) = (&self.bodies[shape.body], &mut self.code, self.size);
        self.size += body.size + SURROUNDINGS;
        check_size(self.size)?;
        let Seats {
            count,
            first_thread,
            first_barrier,
            first_byte,
            waits,
        } = seats;
        let Shape {
            width,
            blocks,
            shared_bytes,
            ..
        } = *shape;
        self.threads = self.threads.max(first_thread + count * width);
        self.shared_bytes = self.shared_bytes.max(first_byte + count * shared_bytes);

        if waits {
            code.push_str("\tbar.sync 0;\n");
        }
        _ = writeln!(
            code,
            "\tmov.b64 %row, %rows;\n\tadd.s64 %rows, %rows, {};",
            body.row_bytes
        );
        _ = writeln!(code, "\tsub.u32 %a, %thread, {first_thread};");
        if count * width < super::checks::MOST_THREADS {
            _ = writeln!(
                code,
                "\tsetp.ge.u32 %test, %a, {};\n\t@%test bra.uni $end{label};",
                count * width
            );
        }
        if count == 1 {
            code.push_str("\tmov.u32 %block, 0;\n\tmov.u32 %b, %a;\n");
        } else {
            quotient(code, "%block", "%a", width);
            remainder(code, "%b", "%a", width);
        }
        if shape.synchronizes {
            _ = writeln!(
                code,
                "\tadd.u32 %barrier, %block, {};\n\
                 \tmov.u32 %width, {width};\n\
                 \tmov.u32 %shared, $pool;\n\
                 \tmad.lo.u32 %shared, %block, {shared_bytes}, %shared;\n\
                 \tadd.u32 %shared, %shared, {first_byte};",
                first_barrier + 1
            );
        }
        if body.reads("%smem_size") {
            _ = writeln!(code, "\tmov.u32 %smem_size, {};", shape.dynamic_shared);
        }
        coordinates(code, body, "tid", "%b", shape.block);

        if count < blocks {
            // Unrolling would make a copy of the body for each turn.
            _ = writeln!(code, "$block{label}:\n\t.pragma \"nounroll\";");
        }
        let threads: u32 = shape.block.iter().product();
        if threads < width {
            _ = writeln!(
                code,
                "\tsetp.ge.u32 %test, %b, {threads};\n\t@%test bra $done{label};"
            );
        }
        coordinates(code, body, "ctaid", "%block", shape.grid);
        *code += &body.print(&format!("bra $done{label};"));
        _ = writeln!(code, "$done{label}:");
        if count < blocks {
            if shared_bytes > 0 {
                code.push_str("\tbar.sync %barrier, %width;\n");
            }
            _ = writeln!(
                code,
                "\tadd.u32 %block, %block, {count};\n\tsetp.lt.u32 %test, %block, {blocks};\n\t@%test bra $block{label};"
            );
        }
        _ = writeln!(code, "$end{label}:");
        Ok(())
    }
}
