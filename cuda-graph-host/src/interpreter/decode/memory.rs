//! Loads, stores, atomics and addresses.

use cuda_graph_ptx::ir::{Number, Operand};

use super::Decoder;
use super::float::extreme;
use super::names::Binding;
use super::words::{Type, Words};
use crate::interpreter::code::{
    Access, Action, Atomic, LOCAL_WINDOW, PARAMETER_WINDOW, Predicate, RANK_SHIFT, SHARED_WINDOW,
    Space, Special, Update, WINDOW,
};
use crate::interpreter::real::{Arithmetic, Format, NEAREST};
use crate::interpreter::registers::Reg;
use crate::race::{Strength, Usage};

/// Modifiers that only say how far an access is seen, or how it is cached.
const HINTS: [&str; 15] = [
    "weak", "cta", "cluster", "gpu", "sys", "ca", "cg", "cs", "lu", "cv", "wb", "wt", "L1", "L2",
    "noftz",
];

const RANK: u64 = 0xFF << RANK_SHIFT;

fn window(space: Space) -> u64 {
    match space {
        Space::Generic | Space::Global => 0,
        Space::Shared => SHARED_WINDOW,
        Space::Local => LOCAL_WINDOW,
        Space::Parameter => PARAMETER_WINDOW,
    }
}

impl Decoder<'_> {
    pub(super) fn memory(
        &mut self,
        opcode: &str,
        words: &mut Words<'_>,
        operands: &[Operand],
    ) -> Option<()> {
        let space = self.space(words);
        match opcode {
            "cvta" | "isspacep" | "mapa" | "getctarank" => {
                return self.address(opcode, space, words, operands);
            }
            "cp" => return self.copy(words, operands),
            _ => words.ignore(&HINTS),
        }
        let order = words.one_of(&["volatile", "relaxed", "acquire", "release", "acq_rel"]);
        let strength = match order {
            _ if ["atom", "red"].contains(&opcode) => Strength::Atomic,
            Some("volatile") => Strength::Volatile,
            Some(_) => Strength::Atomic,
            None if words.flag("nc") || opcode == "ldu" => Strength::Noncoherent,
            None => Strength::Plain,
        };
        self.program.has_noncoherent_loads |= strength == Strength::Noncoherent;
        if matches!(order, Some("release" | "acq_rel")) {
            self.emit(Action::Fence);
        }
        let writes = !opcode.starts_with("ld");
        let usage = Usage { writes, strength };
        let (ty, parts) = match words.flag("b128") {
            true => (Type::bits(64), 2),
            false => (
                words.ty()?,
                words
                    .take(|it| it.strip_prefix('v')?.parse().ok())
                    .unwrap_or(1),
            ),
        };
        let whole =
            |parts_given: Vec<Reg>| Some(parts_given).filter(|it| it.len() == parts && parts <= 8);
        // A last operand beyond these is a cache policy.
        let action = match (opcode, operands) {
            ("ld" | "ldu", [to, at, ..]) => {
                let to = whole(self.target_parts(to, ty)?)?;
                if let (Some(offset), &[to]) = (self.argument(at), &to[..]) {
                    Action::Argument(to, offset, ty.whole())
                } else {
                    Action::Load(Box::new(self.access(space, at, ty, to, usage)?))
                }
            }
            ("st", [at, from, ..]) => {
                let from = whole(self.parts(from, ty)?)?;
                Action::Store(Box::new(self.access(space, at, ty, from, usage)?))
            }
            ("atom" | "red", _) => {
                let (to, rest) = match opcode {
                    "atom" => (
                        whole(self.target_parts(operands.first()?, ty)?)?,
                        &operands[1..],
                    ),
                    _ => (vec![Reg::SINK; parts], operands),
                };
                let operation = words.one_of(&[
                    "and", "or", "xor", "cas", "exch", "add", "inc", "dec", "min", "max",
                ])?;
                let first = whole(self.parts(rest.get(1)?, ty)?)?;
                let second = match operation {
                    "cas" if parts == 1 => whole(self.parts(rest.get(2)?, ty)?)?,
                    "cas" => return None,
                    _ => first.clone(),
                };
                Action::Atomic(Box::new(Atomic {
                    access: self.access(space, &rest[0], ty, to, usage)?,
                    operands: first.into_iter().zip(second).map(Into::into).collect(),
                    update: update(operation, ty),
                }))
            }
            _ => return None,
        };
        self.emit(action);
        Some(())
    }

    fn space(&self, words: &mut Words<'_>) -> Space {
        let named = words.take(|word| match word {
            // Constant memory is device memory here.
            "global" | "const" => Some(Space::Global),
            "shared" | "shared::cta" | "shared::cluster" => Some(Space::Shared),
            "param" if self.names.is_kernel => Some(Space::Parameter),
            "param::entry" => Some(Space::Parameter),
            "local" | "param" | "param::func" => Some(Space::Local),
            _ => None,
        });
        named.unwrap_or(Space::Generic)
    }

    /// The offset among the kernel's arguments of an address that names one of them.
    fn argument(&self, address: &Operand) -> Option<u32> {
        let Operand::Address { base, offset } = address else {
            return None;
        };
        match self.names.find(base.as_ref()?)? {
            Binding::Argument(start) => start.checked_add(offset.unwrap_or(0).try_into().ok()?),
            _ => None,
        }
    }

    fn access(
        &mut self,
        space: Space,
        address: &Operand,
        ty: Type,
        values: Vec<Reg>,
        usage: Usage,
    ) -> Option<Access> {
        let Operand::Address { base, offset } = address else {
            return None;
        };
        let (base, start, own_space) = match base {
            Some(name) => self.locate(name)?,
            None => (self.constant(0), 0, None),
        };
        (ty.whole().bits >= 8).then_some(Access {
            space: own_space.unwrap_or(space),
            base,
            offset: start.wrapping_add_signed(offset.unwrap_or(0)),
            element: ty.whole(),
            values,
            usage,
        })
    }

    fn address(
        &mut self,
        opcode: &str,
        space: Space,
        words: &mut Words<'_>,
        operands: &[Operand],
    ) -> Option<()> {
        let (window, ty) = (window(space), words.ty().unwrap_or(Type::bits(64)));
        let (to, from) = operands.split_first()?;
        let (to, mut from) = (self.target(to)?, self.sources(from, ty)?);
        match (opcode, &from[..]) {
            ("cvta", &[from]) => {
                let (kept, added) = match (words.flag("to"), window) {
                    (_, 0) => (u64::MAX, 0),
                    (true, _) => (!WINDOW, 0),
                    (false, _) => (u32::MAX.into(), window),
                };
                self.rows(to, [from], move |[it]| it & kept | added);
            }
            ("isspacep", [_]) => {
                self.lanes(to, &from, move |[it, ..]| (it & WINDOW == window).into())
            }
            ("mapa", [_, _]) => self.lanes(to, &from, |[it, rank, ..]| {
                it & !RANK | rank.wrapping_add(1) << RANK_SHIFT & RANK
            }),
            ("getctarank", [_]) => {
                from.push(self.special(Special::RankInCluster));
                self.lanes(to, &from, |[it, own, ..]| {
                    ((it & RANK) >> RANK_SHIFT).checked_sub(1).unwrap_or(own)
                });
            }
            _ => return None,
        }
        Some(())
    }

    /// `cp.async`, which is done at once, so that there is never a group to wait for.
    fn copy(&mut self, words: &mut Words<'_>, operands: &[Operand]) -> Option<()> {
        words.one_of(&["async"])?;
        if words
            .one_of(&["commit_group", "wait_group", "wait_all"])
            .is_some()
        {
            return Some(());
        }
        words.one_of(&["global"])?;
        let has_policy = words.flag("L2::cache_hint");
        words.ignore(&HINTS);
        let operands = &operands[..operands.len().checked_sub(has_policy.into())?];
        let [
            to,
            from,
            Operand::Number(Number::Signed(bytes @ (4 | 8 | 16))),
            limit @ ..,
        ] = operands
        else {
            return None;
        };
        let (strength, outer) = (Strength::Plain, self.guard);
        let usage = |writes| Usage { writes, strength };
        let (byte, zero) = (Type::bits(8), self.constant(0));
        let data = Vec::from_iter((0..*bytes).map(|_| self.names.temporary()));
        let load = self.access(Space::Global, from, byte, data.clone(), usage(false))?;
        if let [limit] = limit {
            // Only so many bytes are read, or with a predicate none. The rest are zero.
            let is_predicate =
                matches!(limit, Operand::Name(name) if self.names.is_predicate(name));
            let (limit, reg) = (self.source(limit, Type::bits(32))?, self.names.temporary());
            let (active, inverted) = outer.map_or((zero, true), |it| (it.reg, it.negated));
            for (index, &value) in data.iter().enumerate() {
                self.guard = None;
                self.rows(value, [zero], |[it]| it);
                self.lanes(reg, &[limit, active], move |[limit, active, ..]| {
                    let is_read = if is_predicate {
                        limit & 1 == 0
                    } else {
                        (index as u32) < limit as u32
                    };
                    (is_read && (active & 1 != 0) != inverted).into()
                });
                self.guard = Some(Predicate {
                    reg,
                    negated: false,
                });
                let offset = load.offset.wrapping_add(index as u64);
                self.emit(Action::Load(Box::new(Access {
                    offset,
                    values: vec![value],
                    ..load
                })));
            }
            self.guard = outer;
        } else {
            self.emit(Action::Load(Box::new(load)));
        }
        let store = self.access(Space::Shared, to, byte, data, usage(true))?;
        self.emit(Action::Store(Box::new(store)));
        Some(())
    }
}

fn update(operation: &str, ty: Type) -> Update {
    let int = ty.integer;
    if let Some(format) = ty.format {
        let (adds, pick) = (
            operation == "add",
            extreme(format, operation == "max", &mut Words::new(&[])),
        );
        return Box::new(move |old, value, _, is_global| {
            ty.each([old, value, 0, 0], |[old, value, ..]| {
                if !adds {
                    return pick(old, value);
                }
                // The adder beside global memory passes a double's NaN on as it is, and has no
                // subnormal singles.
                if is_global && format == Format::F64 {
                    let nan = [value, old]
                        .into_iter()
                        .find(|&it| f64::from_bits(it).is_nan());
                    if let Some(nan) = nan {
                        return nan;
                    }
                }
                let flush = |it| format.flushed(it, is_global && format == Format::F32);
                flush(format.compute(Arithmetic::Add, [flush(value), flush(old), 0], NEAREST))
            })
        });
    }
    let change: fn(u64, u64, u64) -> u64 = match operation {
        "and" => |old, value, _| old & value,
        "or" => |old, value, _| old | value,
        "xor" => |old, value, _| old ^ value,
        "exch" => |_, value, _| value,
        "cas" => |old, expected, value| if old == expected { value } else { old },
        "add" => |old, value, _| old.wrapping_add(value),
        "inc" => |old, limit, _| if old >= limit { 0 } else { old + 1 },
        "dec" => |old, limit, _| {
            if old == 0 || old > limit {
                limit
            } else {
                old - 1
            }
        },
        _ => {
            let is_max = operation == "max";
            return Box::new(move |old, value, _, _| {
                if (int.rank(old) > int.rank(value)) == is_max {
                    old
                } else {
                    value
                }
            });
        }
    };
    Box::new(move |old, first, second, _| change(old & int.mask, first & int.mask, second))
}
