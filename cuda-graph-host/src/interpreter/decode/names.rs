//! The names that one function declares, scope by scope.

use cuda_graph_ptx::ir::{Function, Space, StatementKind, Text, Type, Variable};
use rustc_hash::FxHashMap;

use crate::interpreter::code::Slot;
use crate::interpreter::registers::Reg;

/// What a thread may have of local memory.
const MAX_FRAME_BYTES: u64 = 512 << 10;

#[derive(Clone, Copy)]
pub enum Binding<'a> {
    Register(&'a Variable),
    /// At this offset among the kernel's arguments.
    Argument(u32),
    /// A `.local`, or a `.param` of a call.
    Frame {
        offset: u32,
        size: u32,
    },
    Shared(&'a Variable),
    Global,
    Targets(&'a [Text]),
}

#[derive(Default)]
struct Scope<'a> {
    outer: Option<usize>,
    names: FxHashMap<&'a str, Binding<'a>>,
    /// By their stem.
    families: FxHashMap<&'a str, &'a Variable>,
    /// All of the scope's, since a branch may go forward.
    labels: FxHashMap<&'a str, u32>,
}

#[derive(Default)]
pub struct Names<'a> {
    pub item: usize,
    pub is_kernel: bool,
    pub registers: u32,
    pub frame_bytes: u32,
    /// In the order in which they open.
    scopes: Vec<Scope<'a>>,
    current: usize,
    opened: usize,
    /// A register gets its place when it is first used: by its declaration, its name and its lane.
    places: FxHashMap<(*const Variable, Text, u32), Reg>,
    /// The step of each label.
    steps: Vec<u32>,
    last_label: Option<&'a str>,
}

impl<'a> Names<'a> {
    pub fn new(item: usize, function: &'a Function) -> Self {
        let mut names = Self {
            item,
            is_kernel: function.is_kernel,
            registers: Reg::RESERVED,
            scopes: vec![Scope::default()],
            ..Self::default()
        };
        for statement in function.statements() {
            match &statement.kind {
                StatementKind::Open => {
                    names.scopes.push(Scope {
                        outer: Some(names.current),
                        ..Scope::default()
                    });
                    names.open();
                }
                StatementKind::Close => names.close(),
                StatementKind::Label(label) => {
                    let labels = &mut names.scopes[names.current].labels;
                    labels.insert(label, names.steps.len() as u32);
                    names.steps.push(0);
                }
                _ => {}
            }
        }
        names.opened = 0;
        names
    }

    pub fn open(&mut self) {
        self.opened += 1;
        self.current = self.opened;
    }

    pub fn close(&mut self) {
        self.current = self.scopes[self.current].outer.unwrap_or(0);
    }

    /// The open scopes, innermost first.
    fn visible(&self) -> impl Iterator<Item = &Scope<'a>> {
        let innermost = Some(&self.scopes[self.current]);
        std::iter::successors(innermost, |scope| Some(&self.scopes[scope.outer?]))
    }

    /// Gives the slots of a device function's parameters, and of its results.
    pub fn declare_signature(&mut self, function: &'a Function) -> Option<(Vec<Slot>, Vec<Slot>)> {
        if function.is_kernel {
            let mut end: u64 = 0;
            for parameter in &function.parameters {
                let offset = end.next_multiple_of(parameter.alignment());
                end = offset + parameter.size();
                self.bind(&parameter.name, Binding::Argument(offset as u32));
            }
            return Some(Default::default());
        }
        let mut slots = |variables: &'a [Variable]| -> Option<Vec<Slot>> {
            let slot = |it: &'a Variable| self.declare(it).and_then(|()| self.slot(&it.name));
            variables.iter().map(slot).collect()
        };
        slots(&function.parameters).zip(slots(&function.results))
    }

    pub fn declare(&mut self, variable: &'a Variable) -> Option<()> {
        let binding = match variable.space {
            Space::Reg if variable.family.is_some() => {
                let families = &mut self.scopes[self.current].families;
                families.insert(&variable.name, variable);
                return Some(());
            }
            Space::Reg => Binding::Register(variable),
            Space::Shared => Binding::Shared(variable),
            Space::Global | Space::Const => Binding::Global,
            Space::Local | Space::Param => {
                let start = u64::from(self.frame_bytes).next_multiple_of(variable.alignment());
                let end = start.checked_add(variable.size());
                self.frame_bytes = end.filter(|&end| end <= MAX_FRAME_BYTES)? as u32;
                let (offset, size) = (start as u32, variable.size() as u32);
                Binding::Frame { offset, size }
            }
        };
        self.bind(&variable.name, binding);
        Some(())
    }

    /// Names a list of labels after the label before it.
    pub fn declare_targets(&mut self, labels: &'a [Text]) -> Option<()> {
        self.bind(self.last_label?, Binding::Targets(labels));
        Some(())
    }

    fn bind(&mut self, name: &'a str, binding: Binding<'a>) {
        self.scopes[self.current].names.insert(name, binding);
    }

    pub fn find(&self, name: &str) -> Option<Binding<'a>> {
        let digits = name.trim_end_matches(|c: char| c.is_ascii_digit()).len()..name.len();
        self.visible().find_map(|scope| {
            let member = |at: usize| {
                let family = scope.families.get(&name[..at])?;
                (name[at..].parse::<u32>().ok()? < family.family?).then_some(*family)
            };
            let in_family = || digits.clone().find_map(member).map(Binding::Register);
            scope.names.get(name).copied().or_else(in_family)
        })
    }

    /// One lane of a vector register, or half of one of 128 bits.
    pub fn register(&mut self, name: &Text, part: u32) -> Option<Reg> {
        let Binding::Register(variable) = self.find(name)? else {
            return None;
        };
        let key = (std::ptr::from_ref(variable), name.clone(), part);
        let known = self.places.get(&key).copied();
        let reg = known.unwrap_or_else(|| self.temporary());
        self.places.insert(key, reg);
        Some(reg)
    }

    /// How many parts a register has.
    pub fn parts(&self, name: &str) -> u32 {
        match self.find(name) {
            Some(Binding::Register(it)) if it.ty == Type::B128 => 2,
            Some(Binding::Register(it)) => it.lanes,
            _ => 1,
        }
    }

    pub fn is_predicate(&self, name: &str) -> bool {
        matches!(self.find(name), Some(Binding::Register(it)) if it.ty == Type::Pred)
    }

    pub fn temporary(&mut self) -> Reg {
        self.registers += 1;
        Reg::own(self.registers - 1)
    }

    pub fn slot(&mut self, name: &Text) -> Option<Slot> {
        match self.find(name)? {
            Binding::Frame { offset, size } => Some(Slot::Frame { offset, size }),
            _ => self.register(name, 0).map(Slot::Register),
        }
    }

    pub fn place(&mut self, label: &'a str, step: usize) {
        self.last_label = Some(label);
        if let Some(number) = self.label(label) {
            self.steps[number as usize] = step as u32;
        }
    }

    /// A label's number, which [`Self::step_of`] turns into a step at the function's end.
    pub fn label(&self, name: &str) -> Option<u32> {
        self.visible().find_map(|it| it.labels.get(name).copied())
    }

    pub fn step_of(&self, label: u32) -> u32 {
        self.steps[label as usize]
    }
}
