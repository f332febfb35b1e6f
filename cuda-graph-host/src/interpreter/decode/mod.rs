//! From a kernel's IR to its steps.

mod compare;
mod control;
mod convert;
mod exchange;
mod float;
mod integer;
mod logic;
mod memory;
mod names;
mod operands;
mod words;

use cuda_graph_ptx::ir::{self, Instruction, Location, Position, StatementKind, Text};
use rustc_hash::FxHashMap;

use super::Library;
use super::code::{
    Action, FUNCTION_WINDOW, Function, Predicate, Program, SHARED_START, Site, Step,
};
use super::registers::{Reg, Row, members};
use names::Names;
pub use operands::initial_value;
use words::Words;

/// Its methods give `None` for what is not supported, or not valid.
struct Decoder<'a> {
    library: &'a Library,
    program: Program,
    constants: FxHashMap<u64, Reg>,
    /// The item of each function of the program, decoded or not.
    items: Vec<usize>,
    /// The address of each static shared variable that has been named.
    shared: FxHashMap<*const ir::Variable, u32>,
    /// Of the function that is being decoded.
    names: Names<'a>,
    /// Of the instruction that is being decoded.
    guard: Option<Predicate>,
    site: Site,
}

pub fn kernel(library: &Library, item: usize) -> Program {
    let mut decoder = Decoder {
        library,
        program: Program {
            shared_end: SHARED_START,
            ..Program::default()
        },
        constants: FxHashMap::default(),
        items: vec![item],
        shared: FxHashMap::default(),
        names: Names::default(),
        guard: None,
        site: Site::default(),
    };
    while let Some(&item) = decoder.items.get(decoder.program.functions.len()) {
        let function = library.function(item).expect("only definitions are listed");
        decoder.function(item, function);
    }
    let mut program = decoder.program;
    program.shared_end = program.shared_end.next_multiple_of(16);
    program
}

impl<'a> Decoder<'a> {
    fn function(&mut self, item: usize, function: &'a ir::Function) {
        let first_step = self.program.steps.len();
        if first_step == 0 {
            self.program.name = function.name.clone();
        }
        (self.names, self.site) = (Names::new(item, function), Site::default());
        let signature = self.names.declare_signature(function);
        let (parameters, results) = signature.unwrap_or_else(|| {
            self.guard = None;
            self.emit(Action::Unsupported(
                format!("the parameters of {}", function.name).into(),
            ));
            Default::default()
        });
        for statement in function.statements() {
            (self.site.line, self.guard) = (statement.line, None);
            let start = self.program.steps.len();
            if self.statement(&statement.kind).is_none() {
                self.program.steps.truncate(start);
                self.program.sites.truncate(start);
                let text = statement.kind.to_string();
                self.emit(Action::Unsupported(
                    Vec::from_iter(text.split_whitespace()).join(" ").into(),
                ));
            }
        }
        self.guard = None;
        self.emit(Action::Return);

        for step in &mut self.program.steps[first_step..] {
            let targets = match &mut step.action {
                Action::Branch(target) => std::slice::from_mut(target),
                Action::BranchTable(_, targets) => targets,
                _ => continue,
            };
            for target in targets {
                *target = self.names.step_of(*target);
            }
        }
        self.program.functions.push(Function {
            address: FUNCTION_WINDOW + item as u64,
            first_step: first_step as u32,
            registers: self.names.registers,
            frame_bytes: self.names.frame_bytes,
            parameters,
            results,
        });
    }

    fn statement(&mut self, statement: &'a StatementKind) -> Option<()> {
        match statement {
            StatementKind::Open => self.names.open(),
            StatementKind::Close => self.names.close(),
            StatementKind::Declaration(variable) => self.names.declare(variable).map(drop)?,
            StatementKind::Label(label) => self.names.place(label, self.program.steps.len()),
            StatementKind::BranchTargets(labels) => self.names.declare_targets(labels)?,
            StatementKind::Instruction(instruction) => self.instruction(instruction)?,
            StatementKind::Location(location) => self.site.source = self.source_of(location),
            StatementKind::Unknown(_) => return None,
            StatementKind::Pragma(_)
            | StatementKind::Prototype(_)
            | StatementKind::CallTargets(_) => {}
        }
        Some(())
    }

    fn source_of(&self, location: &Location) -> Option<Text> {
        let describe = |at: Position| {
            let file = self.library.files.get(&at.file).filter(|_| at.line > 0)?;
            Some(format!("{file}:{}", at.line))
        };
        let own = describe(location.position)?;
        Some(
            match location.inlined.as_ref().and_then(|it| describe(it.at)) {
                Some(caller) => format!("{own}, inlined at {caller}").into(),
                None => own.into(),
            },
        )
    }

    fn instruction(&mut self, instruction: &'a Instruction) -> Option<()> {
        if let Some(guard) = &instruction.guard {
            self.guard = Some(Predicate {
                reg: self.names.register(&guard.predicate, 0)?,
                negated: guard.negated,
            });
        }
        let (opcode, operands) = (instruction.opcode, &instruction.operands[..]);
        let words = &mut Words::new(&instruction.modifiers);
        match opcode {
            "ld" | "ldu" | "st" | "atom" | "red" | "cp" | "cvta" | "isspacep" | "mapa"
            | "getctarank" => self.memory(opcode, words, operands),
            "bra" | "brx" | "call" | "ret" | "exit" | "trap" | "brkpt" | "bar" | "barrier"
            | "membar" | "fence" | "griddepcontrol" | "nanosleep" => {
                self.control(opcode, words, operands)
            }
            "shfl" | "vote" | "match" | "redux" | "elect" | "activemask" => {
                self.exchange(opcode, words, operands)
            }
            "set" | "setp" | "selp" | "slct" => self.compare(opcode, words, operands),
            "mov" => self.mov(words, operands),
            "cvt" => self.convert(words, operands),
            "and" | "or" | "xor" | "not" | "cnot" | "lop3" | "shl" | "shr" | "shf" | "prmt"
            | "popc" | "clz" | "bfind" | "brev" | "bfe" | "bfi" | "bmsk" | "szext" | "fns" => {
                self.logic(opcode, words, operands)
            }
            // Hints, which change no value.
            "prefetch" | "prefetchu" | "applypriority" | "discard" | "createpolicy" | "pmevent"
            | "setmaxnreg" => return Some(()),
            "addc" | "subc" | "madc" => self.extended(opcode, words, operands),
            "add" | "sub" | "mad" if instruction.has("cc") => {
                self.extended(opcode, words, operands)
            }
            _ if words.has_float_type() => self.float(opcode, words, operands),
            _ => self.integer(opcode, words, operands),
        }?;
        // A modifier that nothing asked about may change the meaning.
        words.is_empty().then_some(())
    }

    fn emit(&mut self, action: Action) {
        let guard = self.guard;
        self.program.steps.push(Step { guard, action });
        self.program.sites.push(self.site.clone());
    }

    /// The number of an item's function in the program.
    fn link(&mut self, item: usize) -> usize {
        let known = self.items.iter().position(|&it| it == item);
        known.unwrap_or_else(|| {
            self.items.push(item);
            self.items.len() - 1
        })
    }

    /// Emits a quick operation. It is done in every lane, active or not, as vector code.
    fn rows<const N: usize>(
        &mut self,
        to: Reg,
        from: [Reg; N],
        operation: impl Fn([u64; N]) -> u64 + Send + Sync + 'static,
    ) {
        self.emit(Action::Compute(Box::new(move |registers, mask| {
            vectorized(
                #[inline(always)]
                || {
                    let rows: [&Row; N] = std::array::from_fn(|it| registers.row(from[it]));
                    let mut values: Row = [0; 32];
                    for (lane, value) in values.iter_mut().enumerate() {
                        *value = operation(std::array::from_fn(|it| rows[it][lane]));
                    }
                    registers.set(to, mask, &values);
                },
            );
        })));
    }

    /// Emits any other operation, which is done in each active lane. Missing operands are 0.
    fn lanes(
        &mut self,
        to: Reg,
        from: &[Reg],
        operation: impl Fn([u64; 4]) -> u64 + Send + Sync + 'static,
    ) {
        self.several(&[to], from, Box::new(move |it| [operation(it), 0, 0, 0]));
    }

    /// Like [`Self::lanes`], with up to four results.
    fn several(
        &mut self,
        to: &[Reg],
        from: &[Reg],
        operation: Box<dyn Fn([u64; 4]) -> [u64; 4] + Send + Sync>,
    ) {
        let (to, from) = (to.to_vec(), from.to_vec());
        self.emit(Action::Compute(Box::new(move |registers, mask| {
            for lane in members(mask) {
                let mut operands = [0; 4];
                for (operand, &reg) in operands.iter_mut().zip(&from) {
                    *operand = registers.row(reg)[lane];
                }
                for (result, &reg) in operation(operands).into_iter().zip(&to) {
                    registers.row_mut(reg)[lane] = result;
                }
            }
        })));
    }
}

/// Runs `work` as code for the vector and multiply-add instructions, where the processor has them.
#[inline(always)]
fn vectorized(work: impl FnOnce()) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
        #[target_feature(enable = "avx2,fma")]
        fn with_avx(work: impl FnOnce()) {
            work();
        }
        // SAFETY: the processor has both features.
        return unsafe { with_avx(work) };
    }
    work();
}
