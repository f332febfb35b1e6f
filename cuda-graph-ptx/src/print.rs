//! IR to text. The text depends on nothing but the IR, and has no comments.

use std::fmt::{Display, Formatter, Result};

use crate::ir::{
    Attribute, Datum, Function, Guard, Instruction, ItemKind, Location, Module, Number, Operand,
    Position, Row, Section, StatementKind, Text, Variable,
};

/// The deepest indentation. Without a limit, nested scopes would print in quadratic space.
const TABS: &str = "\t\t\t\t\t\t\t\t";

/// Prints its elements with commas between them.
struct Commas<'a, T>(&'a [T]);

impl<T: Display> Display for Commas<'_, T> {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        let mut separator = "";
        for element in self.0 {
            write!(f, "{separator}{element}")?;
            separator = ", ";
        }
        Ok(())
    }
}

/// Prints `+8` or `+-8`, and nothing for 0. The assembler does not take a bare minus.
struct Plus(i64);

impl Display for Plus {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self.0 {
            0 => Ok(()),
            offset => write!(f, "+{offset}"),
        }
    }
}

struct Pragma<'a>(&'a [Text]);

impl Display for Pragma<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        write!(f, ".pragma \"{}\";", self.0.join("\", \""))
    }
}

impl Display for Module {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        let ((major, minor), target) = (self.version, &self.target);
        write!(f, ".version {major}.{minor}\n.target sm_{}", target.sm)?;
        target.suffix.iter().try_for_each(|it| it.fmt(f))?;
        target
            .options
            .iter()
            .try_for_each(|it| write!(f, ", {it}"))?;
        writeln!(f)?;
        if let Some(bits) = self.address_size {
            writeln!(f, ".address_size {bits}")?;
        }
        let mut items = self.items.iter();
        items.try_for_each(|item| writeln!(f, "{}", item.kind))
    }
}

impl Display for ItemKind {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self {
            Self::Variable(variable) => write!(f, "{variable};"),
            Self::Function(function) => write!(f, "\n{function}"),
            Self::Alias { name, function } => write!(f, ".alias {name}, {function};"),
            Self::Pragma(strings) => Pragma(strings).fmt(f),
            Self::File(file) => {
                write!(f, ".file {} \"{}\"", file.index, file.path)?;
                file.stamp.iter().try_for_each(|it| write!(f, ", {it}"))
            }
            Self::Section(section) => section.fmt(f),
        }
    }
}

impl Display for Section {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        writeln!(f, ".section .{}\n{{", self.name)?;
        for row in &self.rows {
            match row {
                Row::Label(label) => writeln!(f, "{label}:")?,
                Row::Data(ty, values) => writeln!(f, "\t.{} {values}", ty.name())?,
            }
        }
        f.write_str("}")
    }
}

impl Display for Function {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        if let Some(linkage) = self.linkage {
            write!(f, ".{} ", linkage.name())?;
        }
        f.write_str(if self.is_kernel { ".entry " } else { ".func " })?;
        signature(self, f)?;
        let Some(body) = &self.body else {
            return f.write_str(";");
        };
        f.write_str("\n{\n")?;
        let mut depth = 1_usize;
        for statement in body {
            let kind = &statement.kind;
            depth = depth.saturating_sub(matches!(kind, StatementKind::Close).into());
            let indent = match kind {
                StatementKind::Label(_) => 0,
                _ => depth.min(TABS.len()),
            };
            writeln!(f, "{}{kind}", &TABS[..indent])?;
            depth += usize::from(matches!(kind, StatementKind::Open));
        }
        f.write_str("}")
    }
}

fn signature(function: &Function, f: &mut Formatter<'_>) -> Result {
    if let Some(identifier) = function.unified {
        write!(f, ".attribute(.unified({})) ", Commas(&identifier))?;
    }
    if !function.results.is_empty() {
        write!(f, "({}) ", Commas(&function.results))?;
    }
    write!(f, "{}({})", function.name, Commas(&function.parameters))?;
    function.attributes.iter().try_for_each(|it| match it {
        Attribute::Directive { name, values } if values.is_empty() => write!(f, " .{name}"),
        Attribute::Directive { name, values } => write!(f, " .{name} {}", Commas(values)),
        Attribute::Pragma(strings) => write!(f, " {}", Pragma(strings)),
    })
}

impl Display for Variable {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        if let Some(linkage) = self.linkage {
            write!(f, ".{} ", linkage.name())?;
        }
        write!(f, ".{} ", self.space.name())?;
        match (self.managed, self.unified) {
            (false, None) => {}
            (true, None) => f.write_str(".attribute(.managed) ")?,
            (managed, Some(identifier)) => {
                let managed = if managed { ".managed, " } else { "" };
                write!(f, ".attribute({managed}.unified({})) ", Commas(&identifier))?;
            }
        }
        if let Some(align) = self.align {
            write!(f, ".align {align} ")?;
        }
        if self.lanes > 1 {
            write!(f, ".v{} ", self.lanes)?;
        }
        write!(f, ".{} ", self.ty.name())?;
        if let Some(pointee) = self.pointee {
            f.write_str(".ptr ")?;
            if let Some(space) = pointee.space {
                write!(f, ".{} ", space.name())?;
            }
            if let Some(align) = pointee.align {
                write!(f, ".align {align} ")?;
            }
        }
        f.write_str(&self.name)?;
        if let Some(size) = self.family {
            write!(f, "<{size}>")?;
        }
        for length in &self.dimensions {
            write!(f, "[{}]", Commas(length.as_slice()))?;
        }
        let mut separator = " = ";
        for datum in &self.initializer {
            match datum {
                Datum::Close => datum.fmt(f)?,
                _ => write!(f, "{separator}{datum}")?,
            }
            separator = if *datum == Datum::Open { "" } else { ", " };
        }
        Ok(())
    }
}

impl Display for Datum {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self {
            Self::Open => f.write_str("{"),
            Self::Close => f.write_str("}"),
            Self::Number(number) => number.fmt(f),
            Self::Address {
                name,
                generic,
                offset,
            } => match generic {
                true => write!(f, "generic({name}){}", Plus(*offset)),
                false => write!(f, "{name}{}", Plus(*offset)),
            },
            Self::Expression { text, .. } => f.write_str(text),
        }
    }
}

impl Display for StatementKind {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self {
            Self::Open => f.write_str("{"),
            Self::Close => f.write_str("}"),
            Self::Declaration(variable) => write!(f, "{variable};"),
            Self::Label(label) => write!(f, "{label}:"),
            Self::Instruction(instruction) => instruction.fmt(f),
            Self::Unknown(unknown) => {
                guard(unknown.guard.as_ref(), f)?;
                write!(f, "{};", unknown.text)
            }
            Self::Location(location) => location.fmt(f),
            Self::Pragma(strings) => Pragma(strings).fmt(f),
            Self::Prototype(function) => {
                f.write_str(".callprototype ")?;
                signature(function, f)?;
                f.write_str(";")
            }
            Self::CallTargets(names) => write!(f, ".calltargets {};", Commas(names)),
            Self::BranchTargets(labels) => write!(f, ".branchtargets {};", Commas(labels)),
        }
    }
}

fn guard(guard: Option<&Guard>, f: &mut Formatter<'_>) -> Result {
    match guard {
        Some(guard) if guard.negated => write!(f, "@!{} ", guard.predicate),
        Some(guard) => write!(f, "@{} ", guard.predicate),
        None => Ok(()),
    }
}

impl Display for Instruction {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        guard(self.guard.as_ref(), f)?;
        f.write_str(self.opcode)?;
        self.modifiers
            .iter()
            .try_for_each(|it| write!(f, ".{it}"))?;
        if !self.operands.is_empty() {
            write!(f, " {}", Commas(&self.operands))?;
        }
        f.write_str(";")
    }
}

impl Display for Operand {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self {
            Self::Name(name) => f.write_str(name),
            Self::Component(name, part) => write!(f, "{name}.{part}"),
            Self::Offset(name, offset) => write!(f, "{name}+{offset}"),
            Self::Not(name) => write!(f, "!{name}"),
            Self::Number(number) => number.fmt(f),
            Self::Sink => f.write_str("_"),
            Self::Address { base, offset } => match (base, offset) {
                (Some(base), Some(offset)) => write!(f, "[{base}+{offset}]"),
                (Some(base), None) => write!(f, "[{base}]"),
                (None, offset) => write!(f, "[{}]", offset.unwrap_or(0)),
            },
            Self::Coordinates(parts) => write!(f, "[{}]", Commas(parts)),
            Self::Vector(parts) => write!(f, "{{{}}}", Commas(parts)),
            Self::List(parts) => write!(f, "({})", Commas(parts)),
            Self::Pair(parts) => write!(f, "{}|{}", parts[0], parts[1]),
        }
    }
}

impl Display for Number {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self {
            Self::Signed(value) => write!(f, "{value}"),
            Self::Unsigned(value) => write!(f, "{value}U"),
            Self::F32(bits) => write!(f, "0f{bits:08X}"),
            Self::F64(bits) => write!(f, "0d{bits:016X}"),
            Self::Decimal(text) => f.write_str(text),
        }
    }
}

impl Display for Location {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        write!(f, ".loc {}", self.position)?;
        if let Some(inlined) = &self.inlined {
            let (label, offset, at) = (&inlined.label, Plus(inlined.offset), inlined.at);
            write!(f, ", function_name {label}{offset}, inlined_at {at}")?;
        }
        Ok(())
    }
}

impl Display for Position {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        write!(f, "{} {} {}", self.file, self.line, self.column)
    }
}
