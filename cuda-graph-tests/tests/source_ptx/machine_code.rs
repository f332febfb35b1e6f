//! Reads cuobjdump's listing.

/// What `griddepcontrol.wait` becomes.
const WAIT: &str = "ACQBULK";

/// The starts of opcodes that use a texture or a surface, or that leave the straight path.
const FORBIDDEN: [&str; 9] = [
    "TEX", "TLD", "TXD", "SU", "CALL", "RET", "EXIT", "JM", "BRX",
];

/// The constant banks of a launch's parameters, and of the addresses of a module's symbols.
const DRIVER_BANKS: [&str; 2] = ["c[0x0][", "c[0x4]["];

/// The instructions of a kernel that come before its wait, and could use the user's memory or get
/// around the wait. `None` if the listing has no such kernel, or the kernel has no wait.
pub fn hazards_above_wait<'a>(listing: &'a str, kernel: &str) -> Option<Vec<&'a str>> {
    let mut functions = listing.split("Function : ");
    let function = functions.find(|text| text.lines().next().map(str::trim) == Some(kernel))?;
    let instructions: Vec<_> = function.lines().filter_map(instruction).collect();
    let wait = instructions.iter().position(|&(_, text)| text == WAIT)?;
    let wait_address = instructions[wait].0;
    let above = instructions[..wait].iter().map(|&(_, text)| text);
    Some(above.filter(|text| is_hazard(text, wait_address)).collect())
}

/// The address and text of a line such as `/*0010*/  LDC R1, c[0x0][0x28] ;  /* 0x0a00 */`.
fn instruction(line: &str) -> Option<(u64, &str)> {
    let (address, rest) = line.trim().strip_prefix("/*")?.split_once("*/")?;
    let address = u64::from_str_radix(address, 16).ok()?;
    Some((address, rest.split_once(';')?.0.trim()))
}

fn is_hazard(text: &str, wait_address: u64) -> bool {
    let mut words = text
        .split([' ', ','])
        .skip_while(|word| word.starts_with('@'));
    let opcode = words.next().unwrap_or_default();
    if opcode.starts_with("BRA") {
        // Debug builds start with a short jump over the trap for a stack overflow.
        let target = words.last().and_then(|word| word.strip_prefix("0x"));
        let target = target.and_then(|digits| u64::from_str_radix(digits, 16).ok());
        return target.is_none_or(|target| target > wait_address);
    }
    let is_users = |operand: &str| {
        let operand = operand.trim_start_matches(['-', '|', '~']);
        operand.contains('[') && !DRIVER_BANKS.iter().any(|bank| operand.starts_with(bank))
    };
    FORBIDDEN.iter().any(|start| opcode.starts_with(start)) || words.any(is_users)
}
