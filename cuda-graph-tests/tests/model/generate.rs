//! Makes random programs that have no races.

use cuda_graph::{CaptureMode, Condition, EarlyTrigger, OptimizeOptions};
use fastrand::Rng;

use crate::arguments::Special;
use crate::step::{Attribute, Declared, Grid, Leaf, Room, Span, Step, Test, Work};

/// What the programs are to bring out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Focus {
    /// Every kind of op, about equally often.
    Breadth,
    /// Mostly kernels, some slow and some quick, and nothing that orders the ops around it.
    Races,
}

pub struct Generator {
    pub rng: Rng,
    focus: Focus,
}

impl Generator {
    pub fn new(seed: u64, focus: Focus) -> Self {
        Self {
            rng: Rng::with_seed(seed),
            focus,
        }
    }

    pub fn one_in(&mut self, chances: u32) -> bool {
        self.rng.u32(..chances) == 0
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    pub fn words(&mut self, len: usize) -> Vec<u32> {
        (0..len).map(|_| self.rng.u32(..)).collect()
    }

    pub fn capture_mode(&mut self) -> CaptureMode {
        self.pick(&[
            CaptureMode::Global,
            CaptureMode::ThreadLocal,
            CaptureMode::Relaxed,
        ])
    }

    pub fn optimize_options(&mut self) -> OptimizeOptions {
        use EarlyTrigger::{AfterWait, Auto, BeforeWait, Never};
        // Only a kernel that starts early can show that it fails to wait.
        let trigger = self.pick(&[BeforeWait, BeforeWait, BeforeWait, AfterWait, Auto, Never]);
        OptimizeOptions::new()
            .lanes(self.pick(&[1, 2, 3, 4, 8, 8, 64]))
            .programmatic(!self.one_in(8))
            .early_trigger(trigger)
    }

    /// At least one op, and at most `steps` steps at the top, over the memory in `held`.
    pub fn program(&mut self, held: &[Span], steps: usize) -> Vec<Step> {
        let room = Room {
            spans: held.into(),
            in_body: false,
            depth: 2,
        };
        let len = self.rng.usize(steps.div_ceil(4)..=steps);
        (0..len).map(|_| self.step(&room)).collect()
    }

    fn body(&mut self, room: &Room) -> Vec<Step> {
        (0..self.pick(&[0, 1, 1, 2, 2, 3, 4]))
            .map(|_| self.step(room))
            .collect()
    }

    fn step(&mut self, room: &Room) -> Step {
        let nests = match self.focus {
            Focus::Breadth => self.one_in(5),
            Focus::Races => self.one_in(16),
        };
        let leaf = |work| {
            Step::Op(Leaf {
                work,
                room: room.clone(),
                id: None,
                enabled: true,
            })
        };
        match self.rng.u32(..40) {
            0..3 => return Step::Staged(self.two_of_one_length(&room.spans), room.clone()),
            3 => {
                let branch = |_| vec![leaf(self.count(&room.spans))];
                return Step::Fork((0..3).map(branch).collect());
            }
            _ => {}
        }
        if !nests || room.depth == 0 {
            return leaf(self.work(room));
        }
        let inner = Room {
            depth: room.depth - 1,
            ..room.clone()
        };
        let body = Room {
            in_body: true,
            ..inner.clone()
        };
        match self.rng.u32(..6) {
            0 => leaf(Work::Child(self.body(&inner))),
            1 => Step::If(self.test(room), self.bodies(&body, 2)),
            2 => Step::Switch(self.test(room), self.rng.u32(..3), self.bodies(&body, 3)),
            3 => Step::While(self.test(room), self.rng.u32(..4), self.body(&body)),
            _ => self.fork(&inner),
        }
    }

    fn bodies(&mut self, room: &Room, most: usize) -> Vec<Vec<Step>> {
        (0..self.rng.usize(1..=most))
            .map(|_| self.body(room))
            .collect()
    }

    /// Up to three branches, each with its own part of the room.
    fn fork(&mut self, room: &Room) -> Step {
        let mut shares = vec![Vec::new(); self.rng.usize(1..=3)];
        let mut rest = room.spans.to_vec();
        while let Some(span) = rest.pop() {
            rest = without(&rest, span);
            let cut = span.start + self.rng.usize(..=span.len);
            for part in [span.within(0..cut), span.within(cut..usize::MAX)] {
                let owner = self.rng.usize(..shares.len());
                shares[owner].push(part);
            }
        }
        let branch = |(index, spans): (usize, Vec<Span>)| {
            let room = Room {
                spans: spans.into(),
                ..room.clone()
            };
            let mut steps = self.body(&room);
            steps.extend((index == 0).then(|| self.step(&room)));
            steps
        };
        Step::Fork(shares.into_iter().enumerate().map(branch).collect())
    }

    fn test(&mut self, room: &Room) -> Test {
        Test {
            word: self.span(&room.spans, false).first(1),
            bound: self.rng.u32(..).saturating_add(u32::MAX / 8),
            condition: self.one_in(3).then(|| Condition::new(self.rng.u32(..2))),
            room: room.clone(),
        }
    }

    fn work(&mut self, room: &Room) -> Work {
        let focus = self.focus;
        let kind = match focus {
            Focus::Breadth => self.rng.u32(..14),
            Focus::Races if self.one_in(4) => self.rng.u32(..7),
            Focus::Races => 0,
        };
        match kind {
            1 | 2 => self.copy(&room.spans),
            3 => self.fill(&room.spans),
            4 => self.upload(&room.spans),
            5 | 6 => self.foreign(&room.spans),
            7 => Work::Empty,
            8 if !room.in_body => Work::Host {
                amount: self.rng.u64(1..1 << 32),
            },
            9 if !room.in_body => self.rng.choice([Work::Record, Work::Wait]).unwrap(),
            10 => self.copy(&room.spans),
            11 if !room.in_body && room.spans.iter().any(|it| it.pinned) => {
                self.host_mix(&room.spans)
            }
            _ => self.kernel(&room.spans),
        }
    }

    pub fn host_mix(&mut self, spans: &[Span]) -> Work {
        let to = self.span(spans, true);
        Work::HostMix {
            to,
            from: self.span(&without(spans, to), true),
            salt: self.rng.u32(..),
        }
    }

    pub fn count(&mut self, spans: &[Span]) -> Work {
        Work::Special {
            kind: Special::Count,
            to: self.span(spans, false),
            by: self.rng.u32(..),
        }
    }

    /// They are on the device, and do not overlap.
    pub fn two_of_one_length(&mut self, spans: &[Span]) -> [Span; 2] {
        let to = self.span(spans, false);
        let from = self.span(&without(spans, to), false);
        [from.first(to.len), to.first(from.len)]
    }

    pub fn kernel(&mut self, spans: &[Span]) -> Work {
        if self.one_in(3)
            && let Some((kind, to)) = self.special(spans)
        {
            let by = self.rng.u32(..);
            return Work::Special { kind, to, by };
        }
        let to = self.span(spans, false);
        if self.one_in(8) {
            return Work::Add {
                to,
                by: self.rng.u32(..),
            };
        }
        let spin = match self.focus {
            Focus::Breadth => self.pick(&[0, 0, 20]),
            Focus::Races => self.pick(&[0, 50]),
        };
        let attribute = self.one_in(12).then(|| {
            use Attribute::{Cluster, Cooperative, Priority, SharedMemory};
            self.pick(&[SharedMemory, Priority, Cooperative, Cluster])
        });
        Work::Mix {
            to,
            from: self.span(&without(spans, to), false),
            salt: self.rng.u32(..),
            spin,
            attribute,
        }
    }

    pub fn copy(&mut self, spans: &[Span]) -> Work {
        let has_pinned = spans.iter().any(|span| span.pinned && span.len > 0);
        let pinned = has_pinned && self.rng.bool();
        let mut from = self.span(spans, false);
        let mut to = self.span(&without(spans, from), pinned);
        if self.rng.bool() {
            (from, to) = (to, from);
        }
        let len = from.len.min(to.len);
        if len < 2 || !self.one_in(3) {
            return Work::Copy {
                from: from.first(len),
                to: to.first(len),
            };
        }
        let planes = self.rng.usize(1..=len.div_ceil(8).min(3));
        let rows = self.rng.usize(2..=(len / planes).min(4));
        let width = self.rng.usize(1..=len / planes / rows);
        let [(from_height, from_pitch), (to_height, to_pitch)] = [from, to].map(|span| {
            let most = span.len / planes;
            let height = self.rng.usize(rows..=(most / width).min(rows + 1));
            (height, self.rng.usize(width..=most / height))
        });
        Work::CopyRows {
            from,
            to,
            grid: Grid {
                planes,
                heights: [from_height, to_height],
                rows,
                width,
                from_pitch,
                to_pitch,
            },
        }
    }

    pub fn fill(&mut self, spans: &[Span]) -> Work {
        let (to, value) = (self.span(spans, false), self.rng.u32(..));
        if self.one_in(3) {
            return Work::FillPairs {
                to: to.first(to.len & !1),
                pair: [value, !value],
            };
        }
        Work::Fill { to, value }
    }

    pub fn upload(&mut self, spans: &[Span]) -> Work {
        Work::Upload {
            to: self.span(spans, false),
            first: self.rng.u32(..),
        }
    }

    pub fn foreign(&mut self, spans: &[Span]) -> Work {
        use Declared::{Nothing, Opaque, Ranges, RangesAndKey};
        let declared = match self.focus {
            Focus::Breadth => self.pick(&[Nothing, Opaque, Ranges, RangesAndKey]),
            Focus::Races => self.pick(&[Ranges, RangesAndKey]),
        };
        let [from, to] = self.two_of_one_length(spans);
        Work::Foreign {
            from,
            to,
            value: self.rng.u32(..),
            declared,
        }
    }

    /// A part of one of `spans`. It is empty now and then, and when there is none to choose.
    pub fn span(&mut self, spans: &[Span], pinned: bool) -> Span {
        let fits = |span: &&Span| span.pinned == pinned && span.len > 0;
        let choices: Vec<_> = spans.iter().filter(fits).copied().collect();
        if choices.is_empty() || self.one_in(64) {
            return Span::default();
        }
        let whole = self.pick(&choices);
        let longest = whole.len.div_ceil(self.pick(&[1, 2, 4]));
        let len = self.rng.usize(1..=longest);
        Span {
            start: whole.start + self.rng.usize(..=whole.len - len),
            len,
            ..whole
        }
    }
}

pub fn without(spans: &[Span], taken: Span) -> Vec<Span> {
    let mut parts = Vec::new();
    for &span in spans {
        if span.memory == taken.memory && taken.len > 0 {
            parts.extend([
                span.within(0..taken.start),
                span.within(taken.range().end..usize::MAX),
            ]);
        } else {
            parts.push(span);
        }
    }
    parts.retain(|part| part.len > 0);
    parts
}
