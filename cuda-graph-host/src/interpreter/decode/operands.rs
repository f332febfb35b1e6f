//! Operands: registers, literals, special registers and addresses.

use cuda_graph_ptx::ir::{self, Linkage, Number, Operand, Text};

use super::Decoder;
use super::names::Binding;
use super::words::Type;
use crate::device::{MAX_THREADS_PER_MULTIPROCESSOR, MULTIPROCESSORS};
use crate::interpreter::code::{Action, FUNCTION_WINDOW, Predicate, Space, Special};
use crate::interpreter::real::{Format, NEAREST};
use crate::interpreter::registers::{Aligned, Reg, WARP_SIZE};

/// The bits of a literal, as a float of `format` or as they stand.
fn literal(number: &Number, format: Option<Format>) -> u64 {
    let value = match (number, format) {
        (Number::Signed(value), None) => return *value as u64,
        (Number::F32(bits), None | Some(Format::F32)) => return (*bits).into(),
        (Number::Unsigned(bits) | Number::F64(bits), None) => return *bits,
        (Number::Signed(value), _) => *value as f64,
        (Number::Unsigned(value), _) => *value as f64,
        (Number::F32(bits), _) => f32::from_bits(*bits).into(),
        (Number::F64(bits), _) => f64::from_bits(*bits),
        (Number::Decimal(text), _) => text.parse().unwrap_or(f64::NAN),
    };
    format.unwrap_or(Format::F64).narrow(value, NEAREST)
}

/// The bits that a number gives to a variable of this type.
pub fn initial_value(number: &Number, ty: ir::Type) -> u64 {
    match ty {
        ir::Type::F32 => literal(number, Some(Format::F32)),
        ir::Type::F64 => literal(number, Some(Format::F64)),
        _ => literal(number, None),
    }
}

fn axis(component: &str) -> Option<usize> {
    let find = |names: [&str; 4]| names.iter().position(|&it| it == component);
    find(["x", "y", "z", "w"]).or_else(|| find(["r", "g", "b", "a"]))
}

impl<'a> Decoder<'a> {
    pub(super) fn constant(&mut self, value: u64) -> Reg {
        let rows = &mut self.program.constants;
        *self.constants.entry(value).or_insert_with(|| {
            rows.push(Aligned([value; WARP_SIZE]));
            Reg::constant(rows.len() - 1)
        })
    }

    fn by_lane(&mut self, value: fn(u32) -> u32) -> Reg {
        let rows = &mut self.program.constants;
        rows.push(Aligned(std::array::from_fn(|lane| {
            value(lane as u32).into()
        })));
        Reg::constant(rows.len() - 1)
    }

    pub(super) fn special(&mut self, special: Special) -> Reg {
        let reg = self.names.temporary();
        self.emit(Action::Special(reg, special));
        reg
    }

    pub(super) fn target(&mut self, operand: &Operand) -> Option<Reg> {
        match operand {
            Operand::Sink => Some(Reg::SINK),
            Operand::Name(name) => self.names.register(name, 0),
            Operand::Component(name, part) => self.names.register(name, axis(part)? as u32),
            _ => None,
        }
    }

    /// The two sides of `%r|%p`, of which the second may be missing.
    pub(super) fn target_pair(&mut self, operand: &Operand) -> Option<[Reg; 2]> {
        match operand {
            Operand::Pair(pair) => Some([self.target(&pair[0])?, self.target(&pair[1])?]),
            _ => Some([self.target(operand)?, Reg::SINK]),
        }
    }

    pub(super) fn source(&mut self, operand: &Operand, ty: Type) -> Option<Reg> {
        match operand {
            // ptxas keeps these bits even in an instruction on doubles.
            Operand::Number(Number::F32(bits)) if ty.format == Some(Format::F64) => {
                Some(self.constant((*bits).into()))
            }
            Operand::Number(number) => {
                let value = literal(number, ty.format.filter(|_| !ty.paired));
                let is_predicate = ty.integer.bits == 1;
                Some(self.constant(if is_predicate {
                    (value != 0).into()
                } else {
                    value
                }))
            }
            Operand::Name(name) => self.value_of(name, 0),
            Operand::Offset(name, offset) => self.value_of(name, *offset as u64),
            Operand::Not(name) => {
                let (from, to) = (self.names.register(name, 0)?, self.names.temporary());
                self.rows(to, [from], |[it]| !it);
                Some(to)
            }
            Operand::Component(name, part) => {
                let own = self.target(operand);
                own.or_else(|| self.coordinate(name, axis(part).filter(|&it| it < 3)?))
            }
            _ => None,
        }
    }

    /// The result, and `N` operands of one type.
    pub(super) fn operands<const N: usize>(
        &mut self,
        operands: &[Operand],
        ty: Type,
    ) -> Option<(Reg, [Reg; N])> {
        let (to, from) = operands.split_first()?;
        Some((self.target(to)?, self.sources(from, ty)?.try_into().ok()?))
    }

    pub(super) fn sources(&mut self, operands: &[Operand], ty: Type) -> Option<Vec<Reg>> {
        operands.iter().map(|it| self.source(it, ty)).collect()
    }

    pub(super) fn predicate(&mut self, operand: &Operand) -> Option<Predicate> {
        let reg = self.source(operand, Type::bits(1))?;
        let negated = false;
        Some(Predicate { reg, negated })
    }

    /// The elements of a vector or of a register of several parts, or else the operand alone.
    pub(super) fn parts(&mut self, operand: &Operand, ty: Type) -> Option<Vec<Reg>> {
        match operand {
            Operand::Vector(parts) => {
                let part = |it| self.target(it).or_else(|| self.source(it, ty));
                parts.iter().map(part).collect()
            }
            Operand::Name(name) if self.names.parts(name) > 1 => {
                let parts = 0..self.names.parts(name);
                parts.map(|it| self.names.register(name, it)).collect()
            }
            Operand::Sink => Some(vec![Reg::SINK]),
            _ => Some(vec![self.source(operand, ty)?]),
        }
    }

    pub(super) fn target_parts(&mut self, operand: &Operand, ty: Type) -> Option<Vec<Reg>> {
        let parts = self.parts(operand, ty);
        parts.filter(|parts| !parts.iter().any(|it| it.is_constant()))
    }

    /// A register's value or a symbol's address, plus `offset`.
    fn value_of(&mut self, name: &Text, offset: u64) -> Option<Reg> {
        let (base, own, _) = self.locate(name)?;
        let offset = offset.wrapping_add(own);
        if offset == 0 {
            return Some(base);
        }
        let to = self.names.temporary();
        self.rows(to, [base], move |[it]| it.wrapping_add(offset));
        Some(to)
    }

    /// What a name stands for, as a register plus a number. For a variable, also its space.
    pub(super) fn locate(&mut self, name: &Text) -> Option<(Reg, u64, Option<Space>)> {
        let library = self.library;
        let outer = || library.shared.get(name).map(Binding::Shared);
        let (base, offset, space) = match self.names.find(name).or_else(outer) {
            Some(Binding::Register(_)) => return Some((self.names.register(name, 0)?, 0, None)),
            Some(Binding::Targets(_)) => return None,
            Some(Binding::Argument(offset)) => (self.constant(0), offset, Space::Parameter),
            Some(Binding::Frame { offset, .. }) => {
                (self.special(Special::Frame), offset, Space::Local)
            }
            Some(Binding::Shared(it)) if it.linkage == Some(Linkage::Extern) => {
                self.program.has_dynamic_shared = true;
                (self.special(Special::DynamicSharedStart), 0, Space::Shared)
            }
            Some(Binding::Shared(it)) => (self.constant(0), self.place(it)?, Space::Shared),
            inner => {
                let owner = inner.map(|_| self.names.item);
                let variable = library.variable(owner, name);
                let Some(index) = variable.or_else(|| library.variable(None, name)) else {
                    return Some((self.other_name(name)?, 0, None));
                };
                self.program.uses_variables = true;
                (self.special(Special::Variable(index)), 0, Space::Global)
            }
        };
        Some((base, offset.into(), Some(space)))
    }

    /// The address of a static shared variable.
    fn place(&mut self, variable: &'a ir::Variable) -> Option<u32> {
        if let Some(&address) = self.shared.get(&std::ptr::from_ref(variable)) {
            return Some(address);
        }
        let start = u64::from(self.program.shared_end).next_multiple_of(variable.alignment());
        let end = start.checked_add(variable.size());
        self.program.shared_end = end.filter(|&end| end < 1 << 20)? as u32;
        self.shared.insert(variable, start as u32);
        Some(start as u32)
    }

    /// A function's address, or a special register with no axis.
    fn other_name(&mut self, name: &str) -> Option<Reg> {
        if let Some(item) = self.library.item_of(name) {
            return Some(self.constant(FUNCTION_WINDOW + item as u64));
        }
        let special = match name {
            "%laneid" => return Some(self.by_lane(|lane| lane)),
            "%lanemask_eq" => return Some(self.by_lane(|lane| 1 << lane)),
            "%lanemask_lt" => return Some(self.by_lane(|lane| (1 << lane) - 1)),
            "%lanemask_le" => return Some(self.by_lane(|lane| u32::MAX >> (31 - lane))),
            "%lanemask_ge" => return Some(self.by_lane(|lane| u32::MAX << lane)),
            "%lanemask_gt" => return Some(self.by_lane(|lane| u32::MAX << lane << 1)),
            "WARP_SZ" => return Some(self.constant(WARP_SIZE as u64)),
            "%nsmid" => return Some(self.constant(MULTIPROCESSORS.into())),
            "%nwarpid" => return Some(self.constant((MAX_THREADS_PER_MULTIPROCESSOR / 32).into())),
            "%gridid" => return Some(self.constant(1)),
            "%warpid" => Special::Warp,
            "%smid" => Special::Multiprocessor,
            "%clock" | "%clock64" | "%globaltimer" | "%globaltimer_lo" => Special::Clock(0),
            "%clock_hi" | "%globaltimer_hi" => Special::Clock(32),
            "%envreg1" => Special::Workspace(32),
            "%envreg2" => Special::Workspace(0),
            "%dynamic_smem_size" => Special::DynamicSharedBytes,
            "%total_smem_size" | "%aggr_smem_size" => Special::SharedBytes,
            "%cluster_ctarank" => Special::RankInCluster,
            "%cluster_nctarank" => Special::BlocksInCluster,
            "%is_explicit_cluster" => Special::IsExplicitCluster,
            _ => return None,
        };
        Some(self.special(special))
    }

    fn coordinate(&mut self, name: &str, axis: usize) -> Option<Reg> {
        Some(self.special(match name {
            "%tid" => Special::Thread(axis),
            "%ntid" => Special::BlockSize(axis),
            "%ctaid" => Special::Block(axis),
            "%nctaid" => Special::GridSize(axis),
            "%clusterid" => Special::Cluster(axis),
            "%nclusterid" => Special::Clusters(axis),
            "%cluster_ctaid" => Special::BlockInCluster(axis),
            "%cluster_nctaid" => Special::ClusterSize(axis),
            _ => return None,
        }))
    }
}
