//! Shuffles, votes and the other instructions that a warp's lanes do together.

use cuda_graph_ptx::ir::Operand;

use super::Decoder;
use super::words::{Type, Words};
use crate::interpreter::code::{Action, Exchange, Finish, Special};
use crate::interpreter::registers::{Mask, Reg, Row, members, vectorized};

/// Sets two results in each lane, from its number, its members and all offers.
fn by_lane(
    to: [Reg; 2],
    results: impl Fn(usize, Mask, &Row) -> (u64, bool) + Send + Sync + 'static,
) -> Finish {
    Box::new(move |registers, mask, offers, groups| {
        for lane in members(mask) {
            let (value, flag) = results(lane, groups[lane], offers);
            registers.row_mut(to[0])[lane] = value;
            registers.row_mut(to[1])[lane] = flag.into();
        }
    })
}

/// The members whose offers pass `test`.
fn such_that(group: Mask, offers: &Row, test: impl Fn(u64) -> bool) -> Mask {
    members(group).fold(0, |all, lane| all | Mask::from(test(offers[lane])) << lane)
}

impl Decoder<'_> {
    pub(super) fn exchange(
        &mut self,
        opcode: &str,
        words: &mut Words<'_>,
        mut operands: &[Operand],
    ) -> Option<()> {
        let ty = words.ty().unwrap_or(Type::bits(32));
        let int = ty.integer;
        let mut lanes = None;
        if words.flag("sync") {
            let last;
            (last, operands) = operands.split_last()?;
            lanes = Some(self.source(last, Type::bits(32))?);
        }
        let (to, from) = match operands.split_first() {
            Some((to, from)) => (self.target_pair(to)?, self.sources(from, ty)?),
            None => ([Reg::SINK; 2], Vec::new()),
        };
        let finish: Finish = match (opcode, &from[..]) {
            ("activemask", []) => {
                self.emit(Action::Special(to[0], Special::ActiveLanes));
                return Some(());
            }
            ("bar", []) => Box::new(|_, _, _, _| {}),
            ("shfl", &[_, choice, bounds]) => shuffle(
                words.one_of(&["up", "down", "bfly", "idx"])?,
                to,
                choice,
                bounds,
            ),
            ("elect", []) => by_lane(to, |lane, group, _| {
                let leader = group.trailing_zeros();
                (leader.into(), lane as u32 == leader)
            }),
            ("vote", [_]) => {
                let verdict: fn(Mask, Mask) -> Mask =
                    match words.one_of(&["all", "any", "uni", "ballot"])? {
                        "all" => |ayes, group| (ayes == group).into(),
                        "any" => |ayes, _| (ayes != 0).into(),
                        "uni" => |ayes, group| (ayes == 0 || ayes == group).into(),
                        _ => |ayes, _| ayes,
                    };
                by_lane(to, move |_, group, offers| {
                    (
                        verdict(such_that(group, offers, |it| it & 1 != 0), group).into(),
                        false,
                    )
                })
            }
            ("match", [_]) => {
                let needs_all = words.one_of(&["any", "all"])? == "all";
                by_lane(to, move |lane, group, offers| {
                    let alike = such_that(group, offers, |it| (it ^ offers[lane]) & int.mask == 0);
                    (
                        if needs_all && alike != group {
                            0
                        } else {
                            alike.into()
                        },
                        alike == group,
                    )
                })
            }
            ("redux", [_]) if ty.format.is_none() => {
                let combine: fn(i128, i128) -> i128 =
                    match words.one_of(&["add", "min", "max", "and", "or", "xor"])? {
                        "add" => |a, b| a + b,
                        "min" => i128::min,
                        "max" => i128::max,
                        "and" => |a, b| a & b,
                        "or" => |a, b| a | b,
                        _ => |a, b| a ^ b,
                    };
                by_lane(to, move |_, group, offers| {
                    let values = members(group).map(|lane| int.value(offers[lane]));
                    (values.reduce(combine).unwrap_or(0) as u64, false)
                })
            }
            _ => return None,
        };
        self.emit(Action::Exchange(Box::new(Exchange {
            members: lanes,
            value: from.first().copied().unwrap_or(Reg::SINK),
            finish,
        })));
        Some(())
    }
}

fn shuffle(mode: &str, to: [Reg; 2], choice: Reg, bounds: Reg) -> Finish {
    let mode = mode.as_bytes()[0];
    Box::new(move |registers, mask, offers, _| {
        vectorized(
            #[inline(always)]
            || {
                let (choices, bounds) = (registers.row(choice), registers.row(bounds));
                let (mut values, mut flags): (Row, Row) = ([0; 32], [0; 32]);
                for lane in 0..32 {
                    let (own, choice) = (lane as i32, choices[lane] as i32 & 31);
                    let segment = bounds[lane] as i32 >> 8 & 31;
                    let first = own & segment;
                    let bound = first | bounds[lane] as i32 & 31 & !segment;
                    let source = match mode {
                        b'u' => own - choice,
                        b'd' => own + choice,
                        b'b' => own ^ choice,
                        _ => first | choice & !segment,
                    };
                    let is_valid = if mode == b'u' {
                        source >= bound
                    } else {
                        source <= bound
                    };
                    values[lane] = offers[if is_valid { source as usize % 32 } else { lane }];
                    flags[lane] = is_valid.into();
                }
                registers.set(to[0], mask, &values);
                registers.set(to[1], mask, &flags);
            },
        )
    })
}
