//! A parsed module: what its names stand for, its variables' first values, and its decoded kernels.

use std::sync::{Arc, OnceLock};

use cuda_graph_ptx::ir::{
    Datum, Function, ItemKind, Linkage, Module, Space, StatementKind, Text, Variable,
};
use rustc_hash::FxHashMap;

use super::code::{FUNCTION_WINDOW, Program};
use super::decode;

pub struct Library {
    module: Module,
    /// The item that defines each function, and its program if it is a kernel that was asked for.
    functions: FxHashMap<Text, (usize, OnceLock<Arc<Program>>)>,
    /// The `.global` and `.const` variables that it defines, inside functions too.
    pub variables: Vec<Variable>,
    /// By the item of the function that declares it, if one does, and its name.
    variable_numbers: FxHashMap<(Option<usize>, Text), usize>,
    pub(super) shared: FxHashMap<Text, Variable>,
    pub(super) files: FxHashMap<u32, Text>,
}

impl Library {
    pub fn new(module: Module) -> Self {
        let mut functions = FxHashMap::default();
        let (mut variables, mut variable_numbers) = (Vec::new(), FxHashMap::default());
        let (mut shared, mut files) = (FxHashMap::default(), FxHashMap::default());
        let mut define = |owner: Option<usize>, it: &Variable| {
            let is_global = matches!(it.space, Space::Global | Space::Const);
            if is_global && it.linkage != Some(Linkage::Extern) {
                variable_numbers.insert((owner, it.name.clone()), variables.len());
                variables.push(it.clone());
            }
        };
        for (index, item) in module.items.iter().enumerate() {
            match &item.kind {
                ItemKind::Variable(it) if it.space == Space::Shared => {
                    shared.insert(it.name.clone(), it.clone());
                }
                ItemKind::Variable(it) => define(None, it),
                ItemKind::Function(function) if function.body.is_some() => {
                    functions.insert(function.name.clone(), (index, OnceLock::new()));
                    for statement in function.statements() {
                        if let StatementKind::Declaration(it) = &statement.kind {
                            define(Some(index), it);
                        }
                    }
                }
                ItemKind::Alias { name, function } => {
                    if let Some(&(index, _)) = functions.get(function) {
                        functions.insert(name.clone(), (index, OnceLock::new()));
                    }
                }
                ItemKind::File(file) => drop(files.insert(file.index, file.path.clone())),
                _ => {}
            }
        }
        Self {
            module,
            functions,
            variables,
            variable_numbers,
            shared,
            files,
        }
    }

    /// Decodes one of the module's kernels, the first time that it is asked for.
    pub fn program(&self, kernel: &str) -> &Arc<Program> {
        let (item, decoded) = &self.functions[kernel];
        decoded.get_or_init(|| Arc::new(decode::kernel(self, *item)))
    }

    pub(super) fn item_of(&self, function: &str) -> Option<usize> {
        self.functions.get(function).map(|found| found.0)
    }

    pub(super) fn function(&self, item: usize) -> Option<&Function> {
        match &self.module.items.get(item)?.kind {
            ItemKind::Function(function) if function.body.is_some() => Some(function),
            _ => None,
        }
    }

    /// The items that an indirect call may go to.
    pub(super) fn device_functions(&self) -> impl Iterator<Item = usize> {
        let all = 0..self.module.items.len();
        all.filter(|&item| self.function(item).is_some_and(|it| !it.is_kernel))
    }

    /// The index in `variables` of one that the module declares, or the function of item `owner`.
    pub fn variable(&self, owner: Option<usize>, name: &Text) -> Option<usize> {
        self.variable_numbers.get(&(owner, name.clone())).copied()
    }

    /// The bytes that a variable's initializer gives. The rest are zero.
    ///
    /// `addresses` has one for each variable, or none if only the length is wanted.
    pub fn first_bytes(&self, variable: &Variable, addresses: &[u64]) -> Option<Vec<u8>> {
        let width = variable.ty.size() as usize;
        let lanes = Some(u64::from(variable.lanes)).filter(|&lanes| lanes > 1);
        let lengths = variable.dimensions.iter().map(|it| it.unwrap_or(0));
        let lengths = Vec::from_iter(lengths.chain(lanes));
        let (mut bytes, mut starts) = (Vec::new(), Vec::new());
        for datum in &variable.initializer {
            let bits = match datum {
                Datum::Open => {
                    starts.push(bytes.len());
                    continue;
                }
                // An inner list that is too short is filled with zeros.
                Datum::Close => {
                    let start = starts.pop()?;
                    if !starts.is_empty() {
                        let elements: u64 = lengths.get(starts.len()..)?.iter().product();
                        bytes.resize(start + elements as usize * width, 0);
                    }
                    continue;
                }
                Datum::Number(number) => decode::initial_value(number, variable.ty),
                Datum::Address { name, offset, .. } => {
                    let address = self.address_of(name, addresses)?;
                    address.wrapping_add_signed(*offset)
                }
                Datum::Expression { text, names } => {
                    self.byte_of_address(text, names, addresses)?
                }
            };
            bytes.extend(&u128::from(bits).to_le_bytes()[..width]);
        }
        Some(bytes)
    }

    fn address_of(&self, name: &Text, addresses: &[u64]) -> Option<u64> {
        match self.variable(None, name) {
            Some(index) => Some(addresses.get(index).copied().unwrap_or(0)),
            None => Some(FUNCTION_WINDOW + self.item_of(name)? as u64),
        }
    }

    /// `0xFF00(generic(table)+8)`, which is how a packed struct holds a pointer.
    fn byte_of_address(&self, text: &str, names: &[Text], addresses: &[u64]) -> Option<u64> {
        let text = text.replace(' ', "");
        let (mask, rest) = text.strip_prefix("0x")?.split_once('(')?;
        let mask = u64::from_str_radix(mask, 16).ok().filter(|&it| it != 0)?;
        let offset = rest.strip_suffix(')')?.split_once('+');
        let offset = offset.map_or(Some(0), |(_, number)| number.parse().ok())?;
        let address = self.address_of(names.last()?, addresses)?;
        Some((address.wrapping_add(offset) & mask) >> mask.trailing_zeros())
    }
}
