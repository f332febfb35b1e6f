//! Which threads of a block take the same path, for one shape of block.

use crate::flat::flow::{Flow, Node};
use crate::flat::kinds::{self, literal};
use crate::flat::{Name, control, id};
use crate::ir::Operand;

/// The threads among which a value is the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Among {
    Block,
    Warp,
    Thread,
}

/// What is known of a value's lowest five bits, which in a thread's index are its lane.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Low {
    Zero,
    Any,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Value {
    /// For all of its bits.
    whole: Among,
    /// For all but the lowest five.
    high: Among,
    low: Low,
}

impl Value {
    fn same(among: Among) -> Self {
        Self {
            whole: among,
            high: among,
            low: Low::Any,
        }
    }

    fn join(self, other: Self) -> Self {
        Self {
            whole: self.whole.max(other.whole),
            high: self.high.max(other.high),
            low: if self.low == other.low {
                self.low
            } else {
                Low::Any
            },
        }
    }
}

/// For each basic block, the threads that all run it if one does. The work can be quadratic, so
/// the caller bounds the blocks.
///
/// `may_race` tells the loads of what the kernel also writes, which each warp may see another way.
pub(crate) fn paths(
    flow: &Flow<'_>,
    shape: [u32; 3],
    may_race: &dyn Fn(&Node<'_>) -> bool,
) -> Vec<Among> {
    let blocks = &flow.flat.blocks;
    let unwritten = Value {
        low: Low::Zero,
        ..Value::same(Among::Block)
    };
    let mut state = State {
        flow,
        shape,
        may_race,
        values: vec![unwritten; flow.len()],
    };
    let meeting_points = control::meeting_points(flow.flat);
    let mut paths = vec![Among::Block; blocks.len()];
    let mut branches = paths.clone();
    let mut changed = true;
    while std::mem::take(&mut changed) {
        flow.settle(&mut |node| state.update(node, paths[node.block]));
        for (index, block) in blocks.iter().enumerate() {
            let Some(among) = block.end.condition().map(|id| state.values[id].whole) else {
                continue;
            };
            if among <= std::mem::replace(&mut branches[index], among) {
                continue;
            }
            changed = true;
            let (mut seen, mut pending) =
                (vec![false; blocks.len()], block.end.successors().to_vec());
            while let Some(next) = pending.pop() {
                if Some(next) != meeting_points[index] && !std::mem::replace(&mut seen[next], true)
                {
                    paths[next] = paths[next].max(among);
                    pending.extend(blocks[next].end.successors());
                }
            }
        }
    }
    paths
}

struct State<'a> {
    flow: &'a Flow<'a>,
    shape: [u32; 3],
    may_race: &'a dyn Fn(&Node<'_>) -> bool,
    values: Vec<Value>,
}

impl State<'_> {
    fn update(&mut self, node: &Node<'_>, path: Among) -> bool {
        let guard = node
            .instruction
            .guard
            .as_ref()
            .and_then(|it| id(&it.predicate));
        // Threads that do not come here keep an older value.
        let path = guard.map_or(path, |id| path.max(self.values[id].whole));
        let result = self.result(node);
        let result = result.join(Value {
            low: result.low,
            ..Value::same(path)
        });
        let mut changed = false;
        for &id in &node.outputs {
            let joined = self.values[id].join(result);
            changed |= std::mem::replace(&mut self.values[id], joined) != joined;
        }
        changed
    }

    fn result(&self, node: &Node<'_>) -> Value {
        let it = node.instruction;
        let sources = kinds::split(it).1;
        let all = sources.iter().map(|source| self.of(source).whole).max();
        let all = node
            .cell
            .map(|cell| self.values[cell].whole)
            .max(all)
            .unwrap_or(Among::Block);
        let is_integer = !kinds::is_float(it) && !it.has("sat") && !it.has("hi") && !it.has("cc");
        let sum = |a: Value, b: Value| match (a.low, b.low) {
            // No carry leaves the lowest bits.
            (Low::Zero, _) | (_, Low::Zero) => a.join(b),
            _ => Value::same(all),
        };
        let product = |a: Value, b: Value| Value {
            low: if a.low == Low::Zero { a.low } else { b.low },
            ..Value::same(a.whole.max(b.whole))
        };
        let is_round = |operand, rest| literal(operand).is_some_and(|value| value % 32 == rest);
        let has = |tests: [&str; 4]| tests.iter().any(|test| it.has(test));
        match (it.opcode, sources) {
            ("mov", [from @ (Operand::Name(_) | Operand::Component(..) | Operand::Number(_))])
                if node.outputs.len() == 1 =>
            {
                self.of(from)
            }
            ("cvt", [from]) if is_integer => self.of(from),
            ("add", [a, b]) if is_integer => sum(self.of(a), self.of(b)),
            ("mad", [a, b, c]) if is_integer => sum(product(self.of(a), self.of(b)), self.of(c)),
            ("mul", [a, b]) if is_integer => product(self.of(a), self.of(b)),
            ("shl", [_, count]) if literal(count) >= Some(5) => Value {
                low: Low::Zero,
                ..Value::same(all)
            },
            ("shr", [a, count]) if literal(count) >= Some(5) => Value::same(self.of(a).high),
            ("and", [a, mask]) if is_round(mask, 0) => Value::same(self.of(a).high),
            ("div", [a, by]) if is_round(by, 0) && it.has("u32") => Value::same(self.of(a).high),
            ("setp", [a, b])
                if !kinds::is_float(it)
                    && (is_round(b, 0) && has(["lt", "ge", "lo", "hs"])
                        || is_round(b, 31) && has(["gt", "le", "hi", "ls"])) =>
            {
                Value::same(self.of(a).high)
            }
            ("bar" | "barrier", _) => Value::same(Among::Block),
            ("vote", [_, mask]) if literal(mask).is_some_and(|it| it as u32 == u32::MAX) => {
                Value::same(Among::Warp)
            }
            // Each thread has its own local memory at one address.
            _ if node.cell == Some(self.flow.pool) => Value::same(Among::Thread),
            _ if kinds::is_plain_load(it) && (self.may_race)(node) => {
                Value::same(all.max(Among::Warp))
            }
            _ if kinds::is_pure(it) || kinds::is_plain_load(it) || it.opcode == "st" => {
                Value::same(all)
            }
            _ => Value::same(Among::Thread),
        }
    }

    fn of(&self, operand: &Operand) -> Value {
        let round = |is_round| Value {
            low: if is_round { Low::Zero } else { Low::Any },
            ..Value::same(Among::Block)
        };
        if let Operand::Component(name, part) = operand
            && let Some(axis) = kinds::axis(part)
        {
            let fills_warps = self.shape[..axis.max(1)].iter().product::<u32>() % 32 == 0;
            match &**name {
                "%ntid" => return round(self.shape[axis].is_multiple_of(32)),
                "%tid" if self.shape[axis] == 1 => return round(true),
                "%tid" if axis > 0 && fills_warps => return Value::same(Among::Warp),
                "%tid" if fills_warps || self.shape[1..] == [1, 1] => {
                    let high = if self.shape[0] <= 32 {
                        Among::Block
                    } else {
                        Among::Warp
                    };
                    return Value {
                        high,
                        ..Value::same(Among::Thread)
                    };
                }
                _ => {}
            }
        }
        let mut value = round(literal(operand).is_none_or(|value| value % 32 == 0));
        operand.for_each_name(&mut |name| {
            value = value.join(match (id(name), self.flow.flat.name(name)) {
                (Some(id), Some(Name::Register { .. })) => self.values[id],
                (Some(_), _) => round(false),
                _ if matches!(&**name, "%ctaid" | "%nctaid" | "%dynamic_smem_size") => round(false),
                _ if &**name == "WARP_SZ" => round(true),
                _ => Value::same(Among::Thread),
            });
        });
        match operand {
            Operand::Name(_) => value,
            _ if literal(operand).is_some() => value,
            _ => Value::same(value.whole),
        }
    }
}
