//! A form of an instruction, and the kernel that applies it to a row of operands in each thread.
//!
//! A form is PTX statements with `;` between them. `$a` to `$d` are operands, which have the last
//! type in the opcode that first names them. `$r` to `$u` are results, which have the first type
//! and start at 0. `$b:amount` gives another [`Kind`]. A `*` marks the statement that the form is
//! named for, if that is not the first.

use std::fmt::Write;

use crate::values::Kind;

pub const THREADS: u32 = 128;
pub const HEADER: &str = ".version 8.4\n.target sm_90\n.address_size 64\n";

const PLACEHOLDERS: &str = "abcdrstu";

const START: &str = "
.reg .b64 %operands, %results, %y;
.reg .b32 %thread, %row, %x;
.reg .pred %p;
mov.u32 %thread, %tid.x;
mov.u32 %x, %ctaid.x;
mad.lo.u32 %row, %x, 128, %thread;
ld.param.u64 %operands, [operands];
ld.param.u64 %results, [results];
mad.wide.u32 %operands, %row, 32, %operands;
mad.wide.u32 %results, %row, 32, %results;
";

/// What a form may name besides, and the statements that provide it.
const EXTRAS: [(&str, &str); 6] = [
    ("%wide", ".reg .b128 %wide;"),
    ("%byte", ".reg .b8 %byte<4>;"),
    (
        "%half",
        ".reg .b32 %half; and.b32 %x, %thread, 16; shl.b32 %half, 0xFFFF, %x;",
    ),
    (
        "%global",
        ".reg .b64 %global; ld.param.u64 %global, [scratch]; mad.wide.u32 %global, %row, 16, %global;",
    ),
    (
        "%shared",
        ".reg .b64 %shared; .shared .align 16 .b8 cells[2048]; mov.u64 %shared, cells; mad.wide.u32 %shared, %thread, 16, %shared;",
    ),
    (
        "%local",
        ".reg .b64 %local; .local .align 16 .b8 cell[16]; mov.u64 %local, cell;",
    ),
];

pub struct Form {
    pub name: String,
    pub operands: [Option<Kind>; 4],
    pub results: [Option<Kind>; 4],
    statements: String,
}

fn opcode(statement: &str) -> &str {
    let mut words = statement.trim_start_matches('*').split(' ');
    words
        .find(|word| !word.starts_with('@'))
        .expect("a statement has an opcode")
}

impl Form {
    pub fn parse(text: &str) -> Self {
        let (mut kinds, mut statements) = ([None; 8], String::new());
        for statement in text.split("; ") {
            let types = Vec::from_iter(opcode(statement).split('.').filter_map(Kind::named));
            let mut pieces = statement.trim_start_matches('*').split('$');
            statements.extend(pieces.next());
            for piece in pieces {
                let end = piece.find(|it: char| !it.is_alphanumeric() && it != ':');
                let (placeholder, rest) = piece.split_at(end.unwrap_or(piece.len()));
                let (letter, own) = placeholder.split_once(':').unwrap_or((placeholder, ""));
                let index = PLACEHOLDERS.find(letter).expect("a known placeholder");
                let usual = if index < 4 {
                    types.last()
                } else {
                    types.first()
                };
                kinds[index] = kinds[index].or(Kind::named(own)).or(usual.copied());
                write!(statements, "%v{index}{rest}").unwrap();
            }
            statements += ";\n";
        }
        Self {
            name: opcode(text.split_once('*').map_or(text, |it| it.1)).into(),
            operands: [0, 1, 2, 3].map(|it| kinds[it]),
            results: [4, 5, 6, 7].map(|it| kinds[it]),
            statements,
        }
    }

    /// Its parameters point at four 64-bit operands, four results and 16 spare bytes a thread.
    pub fn kernel(&self, name: &str) -> String {
        let (mut start, mut end) = (String::from(START), String::new());
        let extras = EXTRAS.iter().filter(|it| self.statements.contains(it.0));
        start.extend(extras.map(|it| it.1));
        for (index, kind) in self.operands.iter().chain(&self.results).enumerate() {
            let Some(kind) = kind else { continue };
            let (reg, offset) = (format!("%v{index}"), index % 4 * 8);
            let (from, to) = (
                format!("[%operands+{offset}]"),
                format!("[%results+{offset}]"),
            );
            let ty = match kind.bits() {
                1 => "pred".into(),
                bits => format!("b{}", bits.max(16)),
            };
            start += &format!("\n.reg .{ty} {reg}; ");
            start += &match (index, kind.bits()) {
                (..4, 1) => format!("ld.global.u32 %x, {from}; setp.ne.u32 {reg}, %x, 0;"),
                (..4, _) => format!("ld.global.{ty} {reg}, {from};"),
                _ => format!("mov.{ty} {reg}, 0;"),
            };
            end += &match (index, kind.bits()) {
                (..4, _) => continue,
                (_, 1) => format!("selp.u32 %x, 1, 0, {reg}; st.global.u32 {to}, %x;\n"),
                _ => format!("st.global.{ty} {to}, {reg};\n"),
            };
        }
        let parameters = ".param .u64 operands, .param .u64 results, .param .u64 scratch";
        let statements = &self.statements;
        format!(".visible .entry {name}({parameters})\n{{{start}\n{statements}{end}ret;\n}}\n")
    }
}
