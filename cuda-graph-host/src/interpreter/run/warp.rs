//! Runs a warp's steps.

use std::fmt::Display;

use super::block::{Arrival, BARRIERS, Block, Common};
use super::paths::{Frame, Path, State, Warp};
use super::{Fault, Machine, Outcome};
use crate::interpreter::code::{Action, Exchange, Program};
use crate::interpreter::registers::{Mask, Registers, Row, members, vectorized};
use crate::race::describe_thread;
use crate::types::CUresult;

/// A loop that has looked this often at what others may change lets them run.
const POLLS_A_TURN: u32 = 16;

pub enum Stop {
    Ended,
    Arrived(Arrival),
    Yielded,
    /// Its lanes wait for each other in different places.
    Stuck,
}

/// A warp that has its turn, and all that it can reach.
pub struct Running<'r, 'a> {
    pub machine: &'r mut Machine<'a>,
    pub cluster: &'r mut Common,
    pub block: &'r mut Block,
    pub warp: &'r mut Warp,
}

impl<'a> Running<'_, 'a> {
    #[inline(always)]
    pub fn program(&self) -> &'a Program {
        self.machine.launch.program
    }

    #[inline(always)]
    pub fn registers(&mut self, frame: Frame) -> Registers<'_> {
        frame.registers(&mut self.warp.rows, self.machine.launch.program)
    }

    #[cold]
    pub fn fault(
        &self,
        code: CUresult,
        path: &Path,
        lane: usize,
        cause: impl Display,
    ) -> Box<Fault> {
        let (launch, thread) = (self.machine.launch, 32 * self.warp.index + lane as u32);
        let thread = describe_thread(thread, self.block.index, launch.grid, launch.block);
        let place = launch.program.place(path.step);
        launch.fault(code, format_args!("failed: {thread} at {place} {cause}"))
    }

    pub fn run(mut self) -> Outcome<Stop> {
        if self.warp.rows.is_empty() {
            self.warp.rows = self
                .machine
                .scratch
                .register_files
                .pop()
                .unwrap_or_default();
            self.make_room(Frame::default());
        }
        for path in &mut self.warp.paths {
            if path.state == State::Polling {
                path.state = State::Ready;
            }
        }
        loop {
            while let Some((mut path, limit)) = self.warp.next_path() {
                vectorized(
                    #[inline(always)]
                    || self.run_path(&mut path, limit),
                )?;
                if path.lanes != 0 {
                    self.warp.paths.push(path);
                }
            }
            if self.warp.live == 0 {
                let rows = std::mem::take(&mut self.warp.rows);
                self.machine.scratch.register_files.push(rows);
                return Ok(Stop::Ended);
            }
            if !self.finish_exchanges() {
                return match self.warp.lanes_in(State::Polling) {
                    0 => self.arrival(),
                    _ => Ok(Stop::Yielded),
                };
            }
        }
    }

    /// Runs until `path` reaches `limit`, splits, waits, or leaves its function.
    #[inline(always)]
    fn run_path(&mut self, path: &mut Path, limit: u32) -> Outcome {
        let (program, frame) = (self.program(), path.frame);
        while path.step < limit {
            let step = &program.steps[path.step as usize];
            self.machine.steps += 1;
            let lanes = match step.guard {
                Some(guard) => path.lanes & guard.truth(&self.registers(frame)),
                None => path.lanes,
            };
            let first = lanes.trailing_zeros() as usize;
            match &step.action {
                _ if lanes == 0 => {}
                Action::Compute(compute) => compute(&mut self.registers(frame), lanes),
                Action::Special(to, special) => {
                    let values = self.special(*special, frame, lanes);
                    self.registers(frame).set(*to, lanes, &values);
                }
                Action::Argument(to, offset, integer) => {
                    let value = self.argument(path, first, *offset, *integer)?;
                    self.registers(frame).set(*to, lanes, &[value; 32]);
                }
                Action::Load(access) => {
                    self.warp.polls += u32::from(access.usage.is_strong());
                    self.load(path, lanes, access)?;
                }
                Action::Store(access) => self.store(path, lanes, access)?,
                Action::Atomic(atomic) => {
                    self.warp.polls += 1;
                    self.atomic(path, lanes, atomic)?;
                }
                Action::Branch(target) => {
                    let mut state = State::Ready;
                    if *target <= path.step {
                        self.check_budget(path)?;
                        if self.warp.polls >= POLLS_A_TURN {
                            (state, self.warp.polls) = (State::Polling, 0);
                        }
                    }
                    if lanes != path.lanes || state != State::Ready {
                        self.divert(path, lanes, *target, state);
                        return Ok(());
                    }
                    path.step = *target;
                    continue;
                }
                Action::BranchTable(index, targets) => {
                    self.check_budget(path)?;
                    let indices = *self.registers(frame).row(*index);
                    for lane in members(lanes) {
                        let Some(&step) = targets.get(indices[lane] as u32 as usize) else {
                            let code = CUresult::CUDA_ERROR_INVALID_PC;
                            return Err(self.fault(
                                code,
                                path,
                                lane,
                                "branches past its table's end",
                            ));
                        };
                        self.warp.paths.push(Path {
                            step,
                            ..path.split_off(1 << lane)
                        });
                    }
                    path.step += 1;
                    return Ok(());
                }
                Action::Call(call) => return self.call(path, lanes, call),
                Action::Return if !path.callers.is_empty() => {
                    self.leave(path, lanes);
                    return Ok(());
                }
                Action::Return | Action::Exit => {
                    // A grid can be too large to end, though its kernel has no loop.
                    self.check_budget(path)?;
                    self.end(lanes);
                    (path.lanes, path.step) = (path.lanes & !lanes, path.step + 1);
                    return Ok(());
                }
                Action::Trap => {
                    return Err(self
                        .fault(CUresult::CUDA_ERROR_LAUNCH_FAILED, path, first, "trapped")
                        .deliberate());
                }
                Action::Unsupported(text) => {
                    let cause = format_args!("needs `{text}`, which this driver cannot run");
                    return Err(self.fault(CUresult::CUDA_ERROR_NOT_SUPPORTED, path, first, cause));
                }
                Action::Barrier(_) => {
                    self.divert(path, lanes, path.step, State::AtBarrier);
                    return Ok(());
                }
                Action::Exchange(exchange) => {
                    if !self.try_exchange(exchange, frame, lanes) {
                        self.divert(path, lanes, path.step, State::AtExchange);
                        return Ok(());
                    }
                }
                Action::ClusterArrive => {
                    self.fence();
                    self.arrive_in_cluster(lanes);
                }
                Action::ClusterWait => {
                    if !self.is_cluster_complete() {
                        self.check_budget(path)?;
                        self.divert(path, lanes, path.step, State::Polling);
                        return Ok(());
                    }
                    self.fence();
                }
                Action::Fence => {
                    self.warp.polls += 1;
                    self.fence();
                }
                Action::Wait => {
                    self.warp.past_wait |= lanes;
                    self.machine.has_waited = true;
                }
                Action::Sleep(time) => {
                    self.warp.polls += 1;
                    let time = self.registers(frame).row(*time)[first] as u32;
                    self.machine.scratch.clock += u64::from(time);
                }
            }
            path.step += 1;
        }
        Ok(())
    }

    /// Sends some lanes to `step`, and the others on to the next one.
    fn divert(&mut self, path: &mut Path, lanes: Mask, step: u32, state: State) {
        self.warp.paths.push(Path {
            step,
            state,
            ..path.split_off(lanes)
        });
        path.step += 1;
    }

    #[inline]
    pub fn check_budget(&self, path: &Path) -> Outcome {
        let budget = self.machine.launch.step_budget;
        if self.machine.steps <= budget {
            return Ok(());
        }
        let cause = format_args!(
            "is still running after the launch's {budget} steps: if it is not stuck, raise \
             HOST_DRIVER_STEPS"
        );
        let lane = path.lanes.trailing_zeros() as usize;
        Err(self.fault(CUresult::CUDA_ERROR_LAUNCH_TIMEOUT, path, lane, cause))
    }

    fn fence(&mut self) {
        if let Some(log) = &mut self.block.log {
            log.fence(self.warp.index as usize);
        }
    }

    fn end(&mut self, lanes: Mask) {
        self.warp.live &= !lanes;
        self.cluster.live_threads -= lanes.count_ones();
        // The barrier no longer waits for them, so their arrival must not stand for another's.
        if self.warp.cluster_phase == self.cluster.phase {
            self.cluster.arrivals -= (self.warp.cluster_arrivals & lanes).count_ones();
        }
    }

    fn arrive_in_cluster(&mut self, lanes: Mask) {
        if self.warp.cluster_phase != self.cluster.phase {
            (self.warp.cluster_phase, self.warp.cluster_arrivals) = (self.cluster.phase, 0);
        }
        self.warp.cluster_arrivals |= lanes;
        self.cluster.arrivals += lanes.count_ones();
    }

    fn is_cluster_complete(&mut self) -> bool {
        let cluster = &mut *self.cluster;
        if cluster.phase == self.warp.cluster_phase && cluster.arrivals >= cluster.live_threads {
            (cluster.phase, cluster.arrivals) = (cluster.phase + 1, 0);
        }
        cluster.phase != self.warp.cluster_phase
    }

    /// For each lane, the live ones that it waits for.
    fn groups(&mut self, exchange: &Exchange, frame: Frame, lanes: Mask) -> [Mask; 32] {
        let live = self.warp.live;
        match exchange.members {
            Some(reg) => self.registers(frame).row(reg).map(|it| it as Mask & live),
            None => [lanes; 32],
        }
    }

    /// Does an exchange whose members are all here.
    fn try_exchange(&mut self, exchange: &Exchange, frame: Frame, lanes: Mask) -> bool {
        let groups = self.groups(exchange, frame, lanes);
        let is_whole =
            lanes == self.warp.live || members(lanes).all(|lane| groups[lane] & !lanes == 0);
        if is_whole {
            let mut registers = self.registers(frame);
            let offers = *registers.row(exchange.value);
            (exchange.finish)(&mut registers, lanes, &offers, &groups);
        }
        is_whole
    }

    /// Does the exchanges whose members have come by different paths. Tells whether there were any.
    fn finish_exchanges(&mut self) -> bool {
        let (program, waiting) = (self.program(), self.warp.lanes_in(State::AtExchange));
        if waiting == 0 {
            return false;
        }
        let exchange_of = |path: &Path| match &program.steps[path.step as usize].action {
            Action::Exchange(exchange) if path.state == State::AtExchange => Some(exchange),
            _ => None,
        };
        let mut paths = std::mem::take(&mut self.warp.paths);
        let (mut offers, mut groups): (Row, [Mask; 32]) = ([0; 32], [0; 32]);
        for (path, exchange) in paths.iter().filter_map(|it| Some((it, exchange_of(it)?))) {
            let own = self.groups(exchange, path.frame, path.lanes);
            let values = *self.registers(path.frame).row(exchange.value);
            members(path.lanes)
                .for_each(|lane| (offers[lane], groups[lane]) = (values[lane], own[lane]));
        }
        let is_whole =
            |&lane: &usize| members(groups[lane]).all(|other| groups[other] == groups[lane]);
        let whole = members(waiting)
            .filter(is_whole)
            .fold(0, |all, lane| all | 1 << lane);
        for path in &mut paths {
            if let Some(exchange) = exchange_of(path).filter(|_| path.lanes & whole != 0) {
                let mut done = path.split_off(path.lanes & whole);
                (exchange.finish)(
                    &mut self.registers(done.frame),
                    done.lanes,
                    &offers,
                    &groups,
                );
                done.resume();
                self.warp.paths.push(done);
            }
        }
        self.warp
            .paths
            .extend(paths.into_iter().filter(|path| path.lanes != 0));
        whole != 0
    }

    /// How the warp stops when none of its lanes can run.
    fn arrival(&mut self) -> Outcome<Stop> {
        let (program, mut arrival) = (self.program(), None::<Arrival>);
        for path in &self.warp.paths {
            let Action::Barrier(barrier) = &program.steps[path.step as usize].action else {
                return Ok(Stop::Stuck);
            };
            let registers = path.frame.registers(&mut self.warp.rows, program);
            let lane = path.lanes.trailing_zeros() as usize;
            let number = registers.row(barrier.number)[lane] as u32 as usize;
            if number >= BARRIERS {
                let cause = format_args!("uses barrier {number}, of {BARRIERS}");
                return Err(self.fault(
                    CUresult::CUDA_ERROR_ILLEGAL_INSTRUCTION,
                    path,
                    lane,
                    cause,
                ));
            }
            let all = arrival.get_or_insert(Arrival {
                number,
                threads: barrier.threads.map(|it| registers.row(it)[lane] as u32),
                waits: barrier.waits,
                ayes: 0,
            });
            if all.number != number {
                return Ok(Stop::Stuck);
            }
            let ayes = barrier.reduction.map_or(0, |it| it.2.truth(&registers));
            all.ayes += (ayes & path.lanes).count_ones();
        }
        Ok(arrival.map_or(Stop::Stuck, Stop::Arrived))
    }
}
