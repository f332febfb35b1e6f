use super::{HEAD, with_kernel};
use crate::ir::{Guard, Instruction, ItemKind, Number, Operand, Statement, StatementKind, Type};
use crate::parse;

fn statements(body: &str) -> Vec<Statement> {
    let module = parse(&with_kernel("", body)).unwrap();
    let ItemKind::Function(kernel) = &module.items[0].kind else {
        panic!("not a function");
    };
    kernel.statements().to_vec()
}

fn instruction(text: &str) -> Instruction {
    match statements(text).swap_remove(0).kind {
        StatementKind::Instruction(instruction) => instruction,
        other => panic!("not read: {other:?}"),
    }
}

#[test]
fn an_instruction_is_split_into_its_parts() {
    let expected = Instruction {
        guard: Some(Guard {
            predicate: "%p".into(),
            negated: true,
        }),
        opcode: "ld",
        modifiers: ["global", "L2::128B", "v2", "f32"].map(Into::into).into(),
        operands: vec![
            Operand::Vector(vec![Operand::Name("%f".into()), Operand::Sink]),
            Operand::Address {
                base: Some("%a".into()),
                offset: Some(-8),
            },
        ],
    };
    let text = "@!%p ld.global.L2::128B.v2.f32 {%f, _}, [%a+-8];";
    assert_eq!(instruction(text), expected);
}

#[test]
fn literals_keep_their_value_and_their_kind() {
    for (text, number) in [
        ("0", Number::Signed(0)),
        ("-017", Number::Signed(-15)),
        ("0x1e", Number::Signed(30)),
        ("0b101U", Number::Unsigned(5)),
        ("-1U", Number::Unsigned(u64::MAX)),
        ("0xFFFFFFFFFFFFFFFF", Number::Unsigned(u64::MAX)),
        ("-9223372036854775808", Number::Unsigned(1 << 63)),
        ("0f7FC00001", Number::F32(0x7fc0_0001)),
        ("0D3FF0000000000000", Number::F64(1_f64.to_bits())),
        ("-1.5e-3", Number::Decimal("-1.5e-3".into())),
    ] {
        let operands = instruction(&format!("mov.b64 %a, {text};")).operands;
        assert_eq!(operands[1], Operand::Number(number), "{text}");
    }
}

#[test]
fn what_cannot_be_read_is_kept_as_text() {
    for text in [
        "@%p novel.b32 %r, [%a];",
        "add.u32 %r, %r, (1<<3) + 2;",
        "add.u32 %r, %r, 0x1e-3;",
        "mov.u64 %a, 18446744073709551616;",
        "mov.u32 %r, 09;",
        "mov.b64 %a, {{%r}};",
        ".reg .novel %n;",
        ".global .u32 family<4>;",
    ] {
        let kind = statements(&text.replace(' ', "/* */\n"))
            .swap_remove(0)
            .kind;
        assert!(matches!(kind, StatementKind::Unknown(_)), "{kind:?}");
        assert_eq!(kind.to_string(), text);
    }
}

#[test]
fn each_statement_has_the_line_that_it_starts_on() {
    let body = ".reg .b32 a,\n b; /* \n */ top: // }\r\n @%p\n bra top; {\n}";
    let lines: Vec<_> = statements(body).iter().map(|it| it.line).collect();
    assert_eq!(lines, [7, 7, 9, 10, 11, 12, 13]);
}

#[test]
fn every_type_is_found_by_its_name() {
    let names = "pred b8 b16 b32 b64 b128 u8 u16 u32 u64 s8 s16 s32 s64 f16 f16x2 bf16 bf16x2 \
        f32 f64 texref samplerref surfref";
    for name in names.split(' ') {
        let ty = Type::named(name).unwrap();
        assert_eq!(
            (ty.name(), &*format!("{ty:?}").to_lowercase()),
            (name, name)
        );
    }
}

#[test]
fn a_module_of_every_construct_prints_as_it_was_written() {
    let text = include_str!("texts/tour.ptx");
    let module = parse(text).unwrap();
    assert_eq!(module.to_string(), text);
    assert!(!format!("{module:?}").contains("Unknown"));
}

#[test]
fn an_error_names_its_line_and_its_cause() {
    for (items, message) in [
        ("\n/* open\n", "line 5: unterminated comment"),
        (".file 1 \"a\n\"", "line 4: unterminated string"),
        ("\n\n#if", "line 6: unexpected character '#'"),
        (
            "\n// \0",
            "line 5: a NUL, at which the driver would stop reading",
        ),
        (
            ".entry k() {\nret;",
            "line 5: unexpected end of file: expected a statement",
        ),
        (
            ".entry k() {\nret\n}",
            "line 6: syntax error near '}': expected ';'",
        ),
        (
            ".entry k() { ld a, [b); }",
            "line 4: syntax error near ')': expected ']'",
        ),
        (
            ".global .u33 x;",
            "line 4: syntax error near '.u33': expected a type",
        ),
        (
            ".global .u8 x[] = {1,};",
            "line 4: syntax error near '}': expected a value",
        ),
    ] {
        let error = parse(&format!("{HEAD}{items}")).unwrap_err();
        assert_eq!(error.to_string(), message);
    }
}
