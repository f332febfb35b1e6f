//! Independent launches as one, whose blocks find their launch in a table.
//!
//! The parameters hold the first real block of each launch, and then a row for each. Launches that
//! share code lie together. A real block stands for one of theirs, with the same warps, so barriers,
//! shuffles and returns stay as they are.

use std::fmt::Write;

use super::body::{ALIGNMENT, Body};
use super::checks::MOST_BLOCKS;
use super::module::{Bodies, HEADER_BYTES, check_size, coordinates};
use super::{Form, Member, Merged, Slots};
use crate::Refusal;
use crate::rewrite::wait::Trigger;

/// The launches that share one copy of a body.
struct Group {
    body: usize,
    block: [u32; 3],
    members: Vec<usize>,
}

/// Makes one launch of `members`, none of which may depend on another. The text does not depend on
/// their grids or their dynamic shared memory.
///
/// # Errors
///
/// What [`check`](super::check) says of a member, or that their blocks differ in size, or that they
/// are too many.
pub fn side_by_side(members: &[Member<'_>], waits: bool, trigger: Trigger) -> Result<Merged, Refusal> {
    let mut bodies = Bodies::new(&Vec::from_iter(members), Form::SideBySide)?;
    let groups = group(members, &bodies)?;
    let block = match groups.iter().all(|it| it.block == groups[0].block) {
        true => groups[0].block,
        false => [members[0].threads(), 1, 1],
    };
    let mut code = search(members.len());
    let prologue = bodies.prologue(waits, trigger);

    let mut parameters = vec![0; (HEADER_BYTES + 4 * members.len()).next_multiple_of(ALIGNMENT)];
    let mut slots = vec![Slots::default(); members.len()];
    let (mut launches, mut blocks, mut dynamic_shared) = (0, 0_u32, 0);
    for (number, group) in groups.iter().enumerate() {
        let body = &bodies.all[group.body];
        let end = launches + group.members.len();
        if end < members.len() {
            _ = writeln!(code, "\tsetp.ge.u32 %test, %index, {end};\n\t@%test bra.uni $next{number};");
        }
        let first_row = parameters.len() as i64 - (launches * body.row_bytes) as i64;
        _ = writeln!(code, "\tmad.wide.u32 %row, %index, {}, %arguments;", body.row_bytes);
        _ = writeln!(code, "\tadd.s64 %row, %row, {first_row};");
        enter(&mut code, body, group.block, block, number);
        code += &prologue;
        code += &body.print("ret;");
        if end < members.len() {
            _ = writeln!(code, "$next{number}:");
        }

        for &index in &group.members {
            let (member, row) = (&members[index], parameters.len());
            parameters[HEADER_BYTES + 4 * launches..][..4].copy_from_slice(&blocks.to_le_bytes());
            for word in member.grid.into_iter().chain([member.dynamic_shared]) {
                parameters.extend(word.to_le_bytes());
            }
            parameters.resize(row + body.row_bytes, 0);
            slots[index] = body.slots(row);
            dynamic_shared = dynamic_shared.max(body.shared_bytes(member));
            (launches, blocks) = (launches + 1, blocks.saturating_add(member.blocks()));
        }
    }
    if blocks > MOST_BLOCKS {
        return Err(Refusal::Geometry);
    }
    Ok(Merged {
        text: bodies.print(&code, parameters.len(), block)?,
        name: bodies.name,
        grid: [blocks, 1, 1],
        block,
        dynamic_shared,
        parameters,
        slots,
    })
}

fn group(members: &[Member<'_>], bodies: &Bodies<'_>) -> Result<Vec<Group>, Refusal> {
    let (mut groups, mut size) = (Vec::<Group>::new(), 0);
    for (index, (member, &body)) in members.iter().zip(&bodies.of_member).enumerate() {
        if member.threads() != members[0].threads() {
            return Err(Refusal::Geometry);
        }
        let block = member.block;
        match groups.iter_mut().find(|it| (it.body, it.block) == (body, block)) {
            Some(group) => group.members.push(index),
            None => {
                size += bodies.all[body].size;
                check_size(size)?;
                groups.push(Group { body, block, members: vec![index] });
            }
        }
    }
    Ok(groups)
}

/// Sets `%index` to the last launch that starts at or before this block, and `%block` to the place
/// in it.
fn search(launches: usize) -> String {
    let mut code = String::from("\tmov.u32 %block, %ctaid.x;\n\tmov.u32 %index, 0;\n\tmov.u32 %turn, 0;\n");
    // Each step halves the launches that are left, rounding up so that none reads past the table.
    let mut left = launches;
    while left > 1 {
        let half = left / 2;
        _ = writeln!(
            code,
            "\tmad.wide.u32 %row, %index, 4, %arguments;\n\
             \tld.param.u32 %a, [%row+{}];\n\
             \tsetp.le.u32 %test, %a, %block;\n\
             \tselp.b32 %turn, %a, %turn, %test;\n\
             \t@%test add.u32 %index, %index, {half};",
            HEADER_BYTES + 4 * half
        );
        left -= half;
    }
    code + "\tsub.u32 %block, %block, %turn;\n\tmov.u32 %shared, $pool;\n"
}

/// Sets the registers that stand for the special ones.
fn enter(code: &mut String, body: &Body<'_>, block: [u32; 3], real_block: [u32; 3], number: usize) {
    if block == real_block {
        for name in ["tid", "ntid"] {
            for axis in ["x", "y", "z"].iter().filter(|axis| body.reads(&format!("%{name}_{axis}"))) {
                _ = writeln!(code, "\tmov.u32 %{name}_{axis}, %{name}.{axis};");
            }
        }
    } else {
        code.push_str("\tmov.u32 %thread, %tid.x;\n");
        coordinates(code, body, "tid", "%thread", block);
    }
    // A grid along x alone is spared the divisions.
    _ = writeln!(
        code,
        "\tld.param.v4.u32 {{%nctaid_x, %nctaid_y, %nctaid_z, %smem_size}}, [%row];\n\
         \tmov.u32 %ctaid_x, %block;\n\
         \tmov.u32 %ctaid_y, 0;\n\
         \tmov.u32 %ctaid_z, 0;\n\
         \tsetp.lt.u32 %test, %block, %nctaid_x;\n\
         \t@%test bra.uni $placed{number};\n\
         \tdiv.u32 %a, %block, %nctaid_x;\n\
         \trem.u32 %ctaid_x, %block, %nctaid_x;\n\
         \tdiv.u32 %ctaid_z, %a, %nctaid_y;\n\
         \trem.u32 %ctaid_y, %a, %nctaid_y;\n\
         $placed{number}:"
    );
}
