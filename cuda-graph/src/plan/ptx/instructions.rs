//! Which instructions stay below the wait.
//!
//! The lists name what is allowed, so an instruction from a later PTX version is refused until its
//! machine code has been looked at.

use std::collections::HashSet;

use super::Refusal;

/// Opcodes that touch no memory, or whose accesses the assembler keeps in order with the wait.
const ORDERED: &str = "\
    abs activemask add addc alloca and applypriority atom bar barrier bfe bfi bfind bmsk bra brev \
    brkpt brx call clz cnot copysign cos cp createpolicy cvt cvta discard div dp2a dp4a elect ex2 \
    exit fence fma fns getctarank griddepcontrol isspacep ld ldmatrix ldu lg2 lop3 mad mad24 madc \
    mapa match max mbarrier membar min mma mov movmatrix mul mul24 multimem nanosleep neg not or \
    pmevent popc prefetch prefetchu prmt rcp red redux rem ret rsqrt sad selp set setmaxnreg setp \
    shf shfl shl shr sin slct sqrt st stackrestore stacksave stmatrix sub subc szext tanh tcgen05 \
    tensormap testp trap vabsdiff vabsdiff2 vabsdiff4 vadd vadd2 vadd4 vavrg2 vavrg4 vmad vmax \
    vmax2 vmax4 vmin vmin2 vmin4 vote vset vset2 vset4 vshl vshr vsub vsub2 vsub4 wgmma wmma xor";

/// Opcodes for textures and surfaces.
const HOISTED: [&str; 8] = [
    "istypep", "suld", "suq", "sured", "sust", "tex", "tld4", "txq",
];

/// What a load may say besides its type, up to any `::`.
const LOAD_MODIFIERS: &str = "\
    global shared local param weak volatile relaxed acquire mmio cta cluster gpu sys \
    ca cg cs lu cv L1 L2 unified";

/// Judges instructions by their opcode and modifiers.
pub(super) struct Instructions {
    ordered: HashSet<&'static str>,
}

impl Instructions {
    pub(super) fn new() -> Self {
        Self {
            ordered: ORDERED.split(' ').collect(),
        }
    }

    /// `modifiers` are given with their dots.
    pub(super) fn refusal<'a>(
        &self,
        opcode: &str,
        mut modifiers: impl Iterator<Item = &'a str>,
    ) -> Option<Refusal> {
        if HOISTED.contains(&opcode) {
            return Some(Refusal::HoistedLoads);
        }
        if !self.ordered.contains(opcode) {
            return Some(Refusal::NotUnderstood);
        }
        modifiers.find_map(|modifier| match (opcode, modifier) {
            (_, ".const") => Some(Refusal::HoistedLoads),
            // The editor removes it.
            ("ld", ".nc") => None,
            ("ld", _) if is_load_modifier(&modifier[1..]) => None,
            ("ld", _) | (_, ".nc") => Some(Refusal::NotUnderstood),
            _ => None,
        })
    }
}

fn is_load_modifier(modifier: &str) -> bool {
    let is_type_or_vector = modifier
        .strip_prefix(['b', 'u', 's', 'f', 'v'])
        .is_some_and(|size| size.parse::<u8>().is_ok());
    let stem = modifier.split("::").next();
    is_type_or_vector || LOAD_MODIFIERS.split(' ').any(|known| Some(known) == stem)
}
