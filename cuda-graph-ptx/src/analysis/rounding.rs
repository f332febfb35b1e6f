//! Where the bits of a result depend on what the assembler can see.
//!
//! Its machine code shows two such things, which `tests/source_ptx/rounding.rs` keeps watch on:
//!
//! - It fuses a product with an `add` or `sub` if neither names a rounding, both are in one basic
//!   block, and the product has no other kind of use. It sees through copies and local memory.
//!   `div.approx`, `div.full` and `rcp.approx` end in such a product. Which of two products in one
//!   sum it fuses depends on how many uses each has.
//! - It works out an approximate instruction or a product of constants itself, with other rounding,
//!   and drops a multiplication by 1. It sees through shuffles too.

use crate::flat::flow::{Flow, Node};
use crate::flat::{Id, id, id_of, kinds};
use crate::ir::{Instruction, Space};

/// The longest chain of copies between a product and a sum that is looked along.
const LONGEST_CHAIN: usize = 4;

pub(crate) struct Rounding {
    /// The values that floating-point arithmetic is done on, and those that they are made from. No
    /// rewrite may turn one into a constant.
    pub(crate) feeds_floats: Vec<bool>,
    /// The values that are plainly constants already.
    pub(crate) is_literal: Vec<bool>,
    /// The values that may be added with no rounding named.
    pub(crate) is_summed: Vec<bool>,
    /// Whether removing a branch or a use could let a product fuse.
    pub(crate) may_fuse: bool,
    /// Whether removing a branch or peeling a loop could hand a constant to an instruction that
    /// [`folds`].
    pub(crate) may_fold: bool,
    /// Whether such a constant could come through local memory.
    pub(crate) folds_through_memory: bool,
    /// Whether inlining could do either. The assembler may or may not have inlined the original.
    pub(crate) crosses_calls: bool,
}

impl Rounding {
    pub(crate) fn new(flow: &Flow<'_>) -> Self {
        let gather = |side: for<'n> fn(&'n Node<'_>) -> &'n [Id], of: fn(&Instruction) -> bool| {
            let nodes = flow.nodes.iter().filter(|node| of(node.instruction));
            nodes.flat_map(side).copied().collect::<Vec<Id>>()
        };
        let is_arithmetic = |it: &Instruction| kinds::is_float(it) && !is_move(it);
        let feeds_floats = flow.backward(gather(|it| &it.inputs, is_arithmetic), &|_| true);
        let copies = |node: &Node<'_>| is_copy(node.instruction);
        let is_summed = flow.backward(gather(|it| &it.inputs, is_sum), &copies);
        let is_product = flow.forward(gather(|it| &it.outputs, multiplies), &copies);
        let is_unsettled = |node: &Node<'_>| {
            multiplies(node.instruction)
                && node.outputs.iter().any(|&id| is_summed[id])
                && !is_settled(flow, node, LONGEST_CHAIN)
        };
        let may_fuse = flow.nodes.iter().any(is_unsettled) || has_shared_rival(flow, &is_product);

        let (is_literal, may_be_constant) = (literals(flow), possible_constants(flow));
        let mut foldable = gather(|it| &it.inputs, folds);
        foldable.retain(|&id| may_be_constant[id] && !is_literal[id]);
        let may_fold = !foldable.is_empty();
        let is_constant = |node: &Node<'_>| node.outputs.iter().any(|&id| may_be_constant[id]);
        let behind = flow.backward(foldable, &is_constant);
        let is_folded = |id: Id| behind[id] && may_be_constant[id];
        let mut arguments = flow
            .flat
            .arguments
            .iter()
            .map(|&id| match flow.is_exposed[id] {
                true => flow.pool,
                false => id,
            });
        Self {
            crosses_calls: arguments.any(|id| is_product[id] && is_summed[id] || is_folded(id)),
            folds_through_memory: flow.nodes.iter().filter_map(|it| it.cell).any(is_folded),
            feeds_floats,
            is_literal,
            is_summed,
            may_fuse,
            may_fold,
        }
    }

    /// Whether the code's branches and loops must stay as they are.
    pub(crate) fn is_fragile(&self) -> bool {
        self.may_fuse || self.may_fold
    }
}

fn is_unrounded(it: &Instruction) -> bool {
    kinds::is_float(it) && !["rn", "rz", "rm", "rp"].iter().any(|mode| it.has(mode))
}

fn is_sum(it: &Instruction) -> bool {
    matches!(it.opcode, "add" | "sub") && is_unrounded(it)
}

/// Whether its result may be fused into a sum.
pub(crate) fn multiplies(it: &Instruction) -> bool {
    matches!(it.opcode, "mul" | "div" | "rcp") && is_unrounded(it)
}

/// Whether a constant operand can change its result.
pub(crate) fn folds(it: &Instruction) -> bool {
    multiplies(it) || it.has("approx")
}

fn is_move(it: &Instruction) -> bool {
    matches!(it.opcode, "mov" | "selp" | "ld" | "ldu" | "st")
}

/// Whether the assembler may find its result to be one of its inputs, but for the sign.
fn is_copy(it: &Instruction) -> bool {
    let keeps_type = || kinds::types(it).all(|ty| Some(ty) == kinds::types(it).next());
    is_move(it)
        || matches!(
            it.opcode,
            "neg" | "abs" | "slct" | "prmt" | "and" | "or" | "xor"
        )
        || it.opcode == "cvt" && keeps_type()
}

/// Whether a product is fused, or is not, in any code that has its basic block whole.
fn is_settled(flow: &Flow<'_>, product: &Node<'_>, chain: usize) -> bool {
    product.outputs.iter().all(|&output| {
        if flow.definition(output).is_none() {
            return false;
        }
        let users = || flow.users[output].iter().map(|&user| &flow.nodes[user]);
        let is_beside =
            |user: &Node<'_>| user.block == product.block && user.instruction.guard.is_none();
        let is_added = |user: &Node<'_>| {
            let passes_on =
                matches!(user.instruction.opcode, "mov" | "neg") && user.inputs.len() == 1;
            is_sum(user.instruction) || passes_on && chain > 0 && is_settled(flow, user, chain - 1)
        };
        users().all(is_beside) && (users().any(is_kept) || users().all(is_added))
    })
}

/// Whether it stores a value where no rewrite can make that needless.
fn is_kept(user: &Node<'_>) -> bool {
    let it = user.instruction;
    it.opcode == "st" && matches!(kinds::space(it), Some(Space::Global | Space::Shared))
}

/// Whether one of two products in a sum has a further use, without which it might be the one fused.
fn has_shared_rival(flow: &Flow<'_>, is_product: &[bool]) -> bool {
    let sums = flow.nodes.iter().filter(|node| {
        is_sum(node.instruction)
            && matches!(node.inputs[..], [a, b] if is_product[a] && is_product[b])
    });
    let rivals = sums.flat_map(|node| node.inputs.clone()).collect();
    let is_rival = flow.backward(rivals, &|node| is_copy(node.instruction));
    (0..flow.len()).any(|id| {
        let users = &flow.users[id];
        is_rival[id]
            && is_product[id]
            && users.len() > 1
            && !users.iter().any(|&user| is_kept(&flow.nodes[user]))
    })
}

/// Whether the assembler can work out its result from constant inputs.
pub(crate) fn is_foreseeable(it: &Instruction) -> bool {
    let mut is_declared = true;
    for source in kinds::split(it).1 {
        source.for_each_name(&mut |name| is_declared &= id(name).is_some());
    }
    is_declared && (kinds::is_pure(it) || it.opcode == "shfl")
}

fn literals(flow: &Flow<'_>) -> Vec<bool> {
    let mut is_literal = vec![false; flow.len()];
    flow.settle(&mut |node| {
        let holds =
            is_foreseeable(node.instruction) && node.inputs.iter().all(|&id| is_literal[id]);
        mark(
            &mut is_literal,
            node,
            holds && node.outputs.iter().all(|&id| flow.definition(id).is_some()),
        )
    });
    is_literal
}

/// The values that are constants on some path.
fn possible_constants(flow: &Flow<'_>) -> Vec<bool> {
    let mut may = vec![false; flow.len()];
    flow.settle(&mut |node| {
        let it = node.instruction;
        let is_possible = |operand| id_of(operand).is_none_or(|id| may[id]);
        let holds = match (it.opcode, &it.operands[..]) {
            ("selp", [_, a, b, choice]) => {
                is_possible(choice) && (is_possible(a) || is_possible(b))
            }
            _ => {
                (node.cell.is_some() || is_foreseeable(it)) && node.inputs.iter().all(|&id| may[id])
            }
        };
        mark(&mut may, node, holds)
    });
    may
}

/// Marks the outputs of `node` if `holds`, and tells whether that is news.
fn mark(marks: &mut [bool], node: &Node<'_>, holds: bool) -> bool {
    let mut changed = false;
    for &id in node.outputs.iter().filter(|_| holds) {
        changed |= !std::mem::replace(&mut marks[id], true);
    }
    changed
}
