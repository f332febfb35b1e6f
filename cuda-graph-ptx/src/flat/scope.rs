//! What each name means at one point of a function that is being flattened.

use std::collections::HashMap;

use super::{Flat, Id, Name};
use crate::Refusal;
use crate::ir::{Space, Text, Variable};

/// The most families of one stem that a lookup passes, so that it takes constant time.
const MOST_HIDDEN: usize = 16;

#[derive(Clone, Copy)]
pub(super) enum Meaning<'a> {
    Name(Id),
    Block(usize),
    /// The label of a `.branchtargets`.
    Targets(&'a [Text]),
    Family(&'a Variable),
}

struct Declaration<'a> {
    name: &'a str,
    meaning: Meaning<'a>,
    /// The declaration that this one hides.
    outer: Option<usize>,
    /// The members of a family that have been used. It may declare millions more.
    members: HashMap<usize, Id>,
}

#[derive(Default)]
pub(super) struct Scope<'a> {
    declarations: Vec<Declaration<'a>>,
    /// The innermost declaration of each single name, and of each stem.
    innermost: [HashMap<&'a str, usize>; 2],
    /// The length of `declarations` where each open scope began.
    starts: Vec<usize>,
}

impl<'a> Scope<'a> {
    pub(super) fn open(&mut self) {
        self.starts.push(self.declarations.len());
    }

    pub(super) fn close(&mut self) {
        let start = self.starts.pop().unwrap_or(0);
        for gone in self.declarations.drain(start..).rev() {
            let table = &mut self.innermost[gone.meaning.table()];
            match gone.outer {
                Some(outer) => table.insert(gone.name, outer),
                None => table.remove(gone.name),
            };
        }
    }

    pub(super) fn declare(&mut self, name: &'a str, meaning: Meaning<'a>) {
        let outer = self.innermost[meaning.table()].insert(name, self.declarations.len());
        self.declarations.push(Declaration {
            name,
            meaning,
            outer,
            members: HashMap::new(),
        });
    }

    /// Never a family: a member becomes a name of `flat` when it is first found.
    pub(super) fn find(
        &mut self,
        name: &str,
        flat: &mut Flat,
    ) -> Result<Option<Meaning<'a>>, Refusal> {
        let single = self.innermost[0].get(name).copied();
        let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
        let digits = &name[stem.len()..];
        let index = digits.parse::<u32>().ok();
        let mut next = index.and(self.innermost[1].get(stem).copied());
        for _ in 0..MOST_HIDDEN {
            let Some(place) = next.filter(|&place| Some(place) > single) else {
                return Ok(single.map(|place| self.declarations[place].meaning));
            };
            let declaration = &mut self.declarations[place];
            if let (Meaning::Family(family), Some(index)) = (declaration.meaning, index)
                && Some(index) < family.family
            {
                if digits.len() > 1 && digits.starts_with('0') {
                    return Err(Refusal::NotUnderstood);
                }
                let member = declaration.members.entry(index as usize);
                let id = *member.or_insert_with(|| flat.add(private(family)));
                return Ok(Some(Meaning::Name(id)));
            }
            next = declaration.outer;
        }
        Err(Refusal::TooComplex)
    }
}

impl Meaning<'_> {
    fn table(self) -> usize {
        matches!(self, Self::Family(_)).into()
    }
}

/// What a register, a local or a call's parameter becomes.
pub(super) fn private(variable: &Variable) -> Name {
    match variable.space {
        Space::Reg => Name::Register {
            ty: variable.ty,
            lanes: variable.lanes,
        },
        _ => Name::Local {
            size: variable.size(),
            alignment: variable.alignment(),
        },
    }
}
