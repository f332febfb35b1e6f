//! Seeded tests on random modules, whole and damaged.

use fastrand::Rng;

use super::analyse;
use crate::ir::{ItemKind, Module};
use crate::rewrite::wait::{self, Refusal, Trigger, add_waits, verdict};
use crate::{parse, verify};

/// Statements that change nothing about a verdict.
const HARMLESS: [&str; 17] = [
    "ld.global.nc.f32 %f , [ %a + 4 ] ;",
    "@ ! %p ld.nc.global.v2.f32 { %f , %g } , [ %a ] ;",
    "ld.global.ca.nc.L2::128B.u32 %r , [ %a ] ;",
    "$L1: ld.global.nc.L1::no_allocate.b64 %b , [ nc ] ;",
    ".loc 1 2 3 ld.global.nc.u8 %r , [ %a ] ;",
    ".loc 1 2 3 , function_name $L__info+4 , inlined_at 1 5 6",
    "{ .reg .b32 tex ; { mov.b32 tex , %tid.x ; } }",
    ".pragma \"ld.global.nc;}//\" ;",
    ".local .align 8 .b8 depot [ 80 ] ;",
    "griddepcontrol.launch_dependents ; griddepcontrol.wait ;",
    "call.uni ( result ) , vprintf , ( text , values ) ;",
    "call cudaGraphSetConditional , ( handle , value ) ;",
    "mov.u64 %a , $str ; ld.shared.f32 %f , [ dynamic ] ;",
    "{ .reg .b64 state , f<2> ; mov.u64 state , f1 ; }",
    "shfl.sync.up.b32 %r | %p , %r , 0x1f , -1 , 7U ; vote.all.pred _ , ! %p ;",
    "{ targets: .branchtargets $L1 , f6 ; brx.idx %r , targets ; f6: }",
    "mul.f64 %d , 1.5e-3 , 0d3FF0000000000000 ;",
];

const HARMFUL: [(&str, Refusal); 13] = [
    ("ld.global.u32 %r , [ state + 4 ] ;", Refusal::UserGlobals),
    ("call vprintf , ( table ) ;", Refusal::UserGlobals),
    (".global .u32 inner ;", Refusal::UserGlobals),
    ("ld.const.f32 %f , [ %a ] ;", Refusal::HoistedLoads),
    (
        "@ %p tex.1d.v4.f32.s32 { %f } , [ %a , { %r } ] ;",
        Refusal::HoistedLoads,
    ),
    (
        ".loc 1 2 3 suld.b.1d.b32.trap { %r } , [ %a ] ;",
        Refusal::HoistedLoads,
    ),
    (
        "call ( result ) , malloc , ( size ) ;",
        Refusal::UnknownCall,
    ),
    ("call %a , ( x ) , prototype ;", Refusal::UnknownCall),
    ("call vprintf , ( x ) , prototype ;", Refusal::UnknownCall),
    ("mov.u64 %a , f0 ;", Refusal::UnknownCall),
    ("novel.global.f32 %f , [ %a ] ;", Refusal::NotUnderstood),
    ("ld.global.novel.f32 %f , [ %a ] ;", Refusal::NotUnderstood),
    (".novel 1 ;", Refusal::NotUnderstood),
];

const DECLARATIONS: &str = "\
    .version 8.0 .target sm_90 .address_size 64 .file 1 \"C:\\\\{dir}\\\\\" , 17 , 99 \
    .extern .func ( .param .b32 r ) vprintf ( .param .b64 a ) ; .extern .func malloc ( ) ; \
    .global .attribute(.managed) .u32 state ; .const .b8 table [ 2 ] = { 1 , 2 } ; \
    .global .b8 $str [ 1 ] ; .extern .shared .b8 dynamic [ ] ; .func f0 ( ) ; \
    .section .debug_str { $L__info: .b8 1 , 2 .b64 state } ";

const BLANKS: [&str; 6] = [
    " ",
    "\n\t",
    "\r\n",
    " // ld.global.nc } \" /* é\r\n",
    "/* .entry x() { tex; // \n */",
    "/***/",
];

/// A module of functions `f0`, `f1` and so on that call each other at random, cycles included.
struct RandomModule {
    text: String,
    kernels: Vec<Kernel>,
}

/// What a kernel and its callees hold.
struct Kernel {
    name: String,
    faults: Vec<Refusal>,
    has_nc_loads: bool,
    /// The names of all those functions, in the order of the text.
    functions: Vec<String>,
}

fn random_module(rng: &mut Rng) -> RandomModule {
    let (helpers, count) = (rng.usize(1..6), rng.usize(6..10));
    let mut faults = vec![Vec::new(); count];
    let mut reaches = vec![vec![false; count]; count];
    let mut bodies = vec![String::new(); count];
    let mut text = DECLARATIONS.to_owned();
    for function in 0..count {
        reaches[function][function] = true;
        for _ in 0..rng.usize(..8) {
            bodies[function] += &match rng.u8(..20) {
                0 => {
                    let (statement, refusal) = HARMFUL[rng.usize(..HARMFUL.len())];
                    faults[function].push(refusal);
                    format!("{statement} ")
                }
                1..6 => {
                    let callee = rng.usize(..helpers);
                    reaches[function][callee] = true;
                    format!("call.uni f{callee} , ( ) ; ")
                }
                _ => format!("{} ", HARMLESS[rng.usize(..HARMLESS.len())]),
            };
        }
        let header = if function < helpers {
            format!(".weak .func ( .param .b32 r ) f{function} ( )")
        } else {
            format!(".entry f{function} ( .param .b8 p [ 4 ] ) .maxntid 64 , 1 .pragma \"x\" ;")
        };
        text += &format!("{header} {{ {}}} ", bodies[function]);
    }
    for via in 0..count {
        for from in 0..count {
            for to in 0..count {
                reaches[from][to] |= reaches[from][via] && reaches[via][to];
            }
        }
    }

    let kernels = (helpers..count).map(|kernel| {
        let reached = || (0..count).filter(|&function| reaches[kernel][function]);
        Kernel {
            name: format!("f{kernel}"),
            faults: reached().flat_map(|it| faults[it].clone()).collect(),
            has_nc_loads: reached().any(|it| nc_loads(&bodies[it]) > 0),
            functions: reached().map(|it| format!("f{it}")).collect(),
        }
    });
    let words = text.split(' ');
    let spaced = words.flat_map(|word| [word, BLANKS[rng.usize(..BLANKS.len())]]);
    RandomModule {
        text: spaced.collect(),
        kernels: kernels.collect(),
    }
}

/// The dot after it tells a load from the pragma that looks like one.
fn nc_loads(text: &str) -> usize {
    text.matches(".nc.").count()
}

fn damaged_module(seed: u64) -> RandomModule {
    let mut rng = Rng::with_seed(seed);
    let mut module = random_module(&mut rng);
    let mut chars: Vec<char> = module.text.chars().collect();
    let at = rng.usize(..chars.len());
    let end = chars.len().min(at + rng.usize(..12));
    let marks: Vec<_> = "{}()[]<;,=-+|0\"/*.:@é\n".chars().collect();
    chars.splice(at..end, rng.choice(marks));
    module.text = String::from_iter(chars);
    module
}

fn without_lines(mut module: Module) -> Module {
    module.target.line = 0;
    for item in &mut module.items {
        item.line = 0;
        if let ItemKind::Function(function) = &mut item.kind {
            function
                .body
                .iter_mut()
                .flatten()
                .for_each(|it| it.line = 0);
        }
    }
    module
}

fn assert_survives_printing(module: Module, seed: u64) {
    let printed = module.to_string();
    let again = parse(&printed).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
    assert_eq!(again.to_string(), printed, "seed {seed}");
    assert_eq!(without_lines(again), without_lines(module), "seed {seed}");
}

#[test]
fn a_printed_module_parses_to_the_same_ir_and_text() {
    for seed in 0..500 {
        let text = random_module(&mut Rng::with_seed(seed)).text;
        assert_survives_printing(parse(&text).unwrap(), seed);
    }
}

#[test]
fn damaged_modules_are_refused_at_one_of_their_lines_or_survive_printing() {
    let mut parsed_count = 0;
    for seed in 0..2000 {
        let text = damaged_module(seed).text;
        match parse(&text) {
            Ok(module) => {
                let _ = verify(&module);
                assert_survives_printing(module, seed);
                parsed_count += 1;
            }
            Err(error) => {
                let lines = 1..=text.split('\n').count();
                assert!(lines.contains(&(error.line as usize)), "seed {seed}");
            }
        }
    }
    assert!((200..1800).contains(&parsed_count), "{parsed_count}");
}

#[test]
fn random_modules_get_exactly_the_expected_edits_and_verdicts() {
    let mut counts = [0; 2];
    for seed in 0..1000 {
        let module = random_module(&mut Rng::with_seed(seed));
        let analysis = analyse(&module.text);
        for kernel in module.kernels {
            counts[usize::from(kernel.faults.is_empty())] += 1;
            let edited = add_waits(&analysis, [&*kernel.name], Trigger::None);
            let has_nc_loads = match verdict(&analysis, &kernel.name) {
                Ok(verdict) => verdict.has_nc_loads,
                Err(refusal) => {
                    assert!(kernel.faults.contains(&refusal), "seed {seed}: {refusal:?}");
                    assert_eq!(edited, Err(refusal), "seed {seed}");
                    continue;
                }
            };
            assert_eq!(kernel.faults, [], "seed {seed}");
            assert_eq!(has_nc_loads, kernel.has_nc_loads, "seed {seed}");

            let bodies = |module: &Module| {
                let mut bodies = Vec::new();
                for item in &module.items {
                    if let ItemKind::Function(function) = &item.kind
                        && let Some(body) = &function.body
                    {
                        let statements = body.iter().map(|it| it.kind.to_string());
                        bodies.push((function.name.to_string(), String::from_iter(statements)));
                    }
                }
                bodies
            };
            let mut expected = bodies(analysis.module());
            expected.retain(|(name, _)| kernel.functions.contains(name));
            let mut found = bodies(&parse(&edited.unwrap()).unwrap());
            let body = &mut found.last_mut().unwrap().1;
            let added = body.len() - expected.last().unwrap().1.len();
            let first = if has_nc_loads {
                "{.reg .b32 %wait_size"
            } else {
                "griddepcontrol"
            };
            let start = body.find(first).unwrap();
            let prologue: String = body.drain(start..start + added).collect();
            assert_eq!(found, expected, "seed {seed}");
            assert!(prologue.contains("griddepcontrol.wait;"), "seed {seed}");
            assert_eq!(prologue.contains("bra"), has_nc_loads, "seed {seed}");
        }
    }
    assert!(counts.iter().all(|&count| count > 1000), "{counts:?}");
}

#[test]
fn damaged_modules_are_refused_or_edited_consistently() {
    let mut edited_count = 0;
    for seed in 0..2000 {
        let module = damaged_module(seed);
        let Ok(once) = wait::read(&module.text) else {
            continue;
        };
        let names = module.kernels.iter().map(|kernel| &*kernel.name);
        let accepted = names.filter(|name| verdict(&once, name).is_ok());
        let twice = analyse(&add_waits(&once, accepted, Trigger::BeforeWait).unwrap());
        for Kernel { name, .. } in &module.kernels {
            let expected = verdict(&once, name).map_err(|_| Refusal::NoSuchKernel);
            assert_eq!(verdict(&twice, name), expected, "seed {seed}");
        }
        edited_count += 1;
    }
    assert!((200..1800).contains(&edited_count), "{edited_count}");
}
