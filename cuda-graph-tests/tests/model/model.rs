//! What a program means: its steps, one after the other, on plain vectors.

use crate::step::{Span, Step, Test, Work};

#[derive(Clone, Default)]
pub struct Model {
    memories: Vec<Vec<u32>>,
    /// What the host callbacks have added up.
    pub host_sum: u64,
}

impl Model {
    pub fn allocate(&mut self, words: Vec<u32>, pinned: bool) -> Span {
        let span = Span {
            memory: self.memories.len(),
            pinned,
            start: 0,
            len: words.len(),
        };
        self.memories.push(words);
        span
    }

    pub fn words(&mut self, span: Span) -> &mut [u32] {
        match span.len {
            0 => &mut [],
            _ => &mut self.memories[span.memory][span.range()],
        }
    }

    /// Panics, naming the first word that differs, unless `found` is what `span` should hold.
    #[track_caller]
    pub fn assert_holds(&mut self, span: Span, found: &[u32]) {
        let expected = self.words(span);
        assert_eq!(found.len(), expected.len(), "the length of {span:?}");
        if let Some(at) = found.iter().zip(&*expected).position(|(a, b)| a != b) {
            let (word, found, expected) = (span.start + at, found[at], expected[at]);
            panic!("word {word} of {span:?} is {found}, but {expected} in the model");
        }
    }

    pub fn run(&mut self, steps: &[Step]) {
        for step in steps {
            match step {
                Step::Op(leaf) if leaf.enabled => self.apply(&leaf.work),
                Step::Op(_) => {}
                &Step::Staged([from, to], _) => {
                    self.copy(from, to);
                    self.apply(&Work::Add { to, by: 1 });
                }
                Step::Fork(branches) => branches.iter().for_each(|branch| self.run(branch)),
                Step::If(test, bodies) => {
                    let chosen = usize::from(!self.holds(test));
                    self.run(bodies.get(chosen).map_or(&[], Vec::as_slice));
                }
                Step::Switch(test, offset, cases) => {
                    let chosen = usize::from(self.holds(test)) + *offset as usize;
                    self.run(cases.get(chosen).map_or(&[], Vec::as_slice));
                }
                Step::While(test, turns, body) => {
                    for _ in 0..*turns {
                        if self.holds(test) {
                            self.run(body);
                        }
                    }
                }
            }
        }
    }

    fn holds(&mut self, test: &Test) -> bool {
        self.words(test.word).first().copied().unwrap_or(0) < test.bound
    }

    fn apply(&mut self, work: &Work) {
        match *work {
            Work::Mix { to, from, salt, .. } | Work::HostMix { to, from, salt } => {
                let input = self.words(from).to_vec();
                kernels::mix(self.words(to), &input, salt);
            }
            Work::Add { to, by } => {
                self.words(to)
                    .iter_mut()
                    .for_each(|word| *word = word.wrapping_add(by));
            }
            Work::Special { kind, to, by } => kind.apply(self, to, by),
            Work::Copy { from, to } => self.copy(from, to),
            Work::CopyRows { from, to, grid } => {
                for at in 0..grid.planes * grid.rows {
                    let row_of = |span: Span, pitch: usize, height: usize| Span {
                        start: span.start + (at / grid.rows * height + at % grid.rows) * pitch,
                        len: grid.width,
                        ..span
                    };
                    let from = row_of(from, grid.from_pitch, grid.heights[0]);
                    self.copy(from, row_of(to, grid.to_pitch, grid.heights[1]));
                }
            }
            Work::Fill { to, value } => self.words(to).fill(value),
            Work::FillPairs { to, pair } => self.words(to).as_chunks_mut().0.fill(pair),
            Work::Upload { to, first } => {
                self.words(to).copy_from_slice(&count_from(first, to.len))
            }
            Work::Host { amount } => self.host_sum += amount,
            Work::Record | Work::Wait | Work::Empty => {}
            Work::Child(ref steps) => self.run(steps),
            Work::Foreign {
                from, to, value, ..
            } => {
                self.copy(from, to);
                self.words(to.first(1)).fill(value);
            }
        }
    }

    fn copy(&mut self, from: Span, to: Span) {
        let words = self.words(from).to_vec();
        self.words(to).copy_from_slice(&words);
    }
}

pub fn count_from(first: u32, len: usize) -> Vec<u32> {
    (0..len as u32).map(|at| first.wrapping_add(at)).collect()
}
