//! What one value may be an address from, and how arithmetic changes that.

use std::ops::BitOr;

/// A bit for each source, above these marks.
pub(crate) type Set = u128;

/// From memory, or from nowhere that is known.
pub(crate) const UNKNOWN: Set = 1;
pub(crate) const LOCAL: Set = 2;
/// Shared memory, the parameters, or a table that nothing writes.
pub(super) const OWN: Set = 4;
/// An address went through more than additions, so the value may be the distance between two.
pub(super) const MIXED: Set = 8;
/// It was shifted right or divided, so scaling it may make a pointer again.
pub(super) const SHRUNK: Set = 16;
const FIRST_SOURCE: usize = 5;
pub(crate) const SOURCES: Set = Set::MAX << FIRST_SOURCE;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Origin {
    /// What was certainly an address.
    pub(crate) sure: Set,
    /// What may be an address as it stands.
    pub(crate) wide: Set,
    /// What may be a part of one.
    narrow: Set,
}

/// What a value is on every path.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rank {
    Any,
    Wide,
    Address,
}

pub(crate) fn bit(place: usize) -> Set {
    1 << (FIRST_SOURCE + place).min(Set::BITS as usize - 1)
}

pub(super) fn sum(a: (Origin, Rank), b: (Origin, Rank)) -> Origin {
    let is_mixed = (a.0.sure | b.0.sure) & MIXED != 0;
    let beside = |own: Origin, other: Rank| Origin {
        sure: own.sure | if is_mixed { own.wide } else { 0 },
        wide: if other < Rank::Address { own.wide } else { 0 },
        narrow: if other < Rank::Wide { own.narrow } else { 0 },
    };
    beside(a.0, b.1) | beside(b.0, a.1)
}

impl Origin {
    pub(super) fn sure(sure: Set) -> Self {
        Self {
            sure,
            ..Self::default()
        }
    }

    pub(super) fn wide(wide: Set) -> Self {
        Self {
            wide,
            ..Self::default()
        }
    }

    pub(crate) fn all(self) -> Set {
        self.sure | self.wide | self.narrow
    }

    /// Addresses in a block's own memory lead nowhere else, however they are mixed.
    pub(super) fn mixed(self) -> Self {
        match self.sure & (SOURCES | UNKNOWN) {
            0 => self,
            _ => Self::sure(self.sure | self.wide | MIXED) | Self { wide: 0, ..self },
        }
    }

    pub(super) fn narrowed(self) -> Self {
        Self {
            wide: 0,
            narrow: self.narrow | self.wide,
            ..self
        }
    }

    pub(super) fn widened(self) -> Self {
        Self {
            wide: self.narrow | self.wide,
            narrow: 0,
            ..self
        }
    }

    pub(super) fn scaled(self) -> Self {
        match self.wide & SHRUNK {
            0 => self.narrowed().mixed(),
            _ => self.mixed(),
        }
    }
}

impl BitOr for Origin {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self {
            sure: self.sure | other.sure,
            wide: self.wide | other.wide,
            narrow: self.narrow | other.narrow,
        }
    }
}
