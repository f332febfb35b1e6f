//! A warp's registers.
//!
//! Every register has 64 bits in each lane. Those above its own width mean nothing, so whoever
//! reads it cuts or extends it, and one addition serves every size. A predicate is bit 0.

pub const WARP_SIZE: usize = 32;

/// A register's value in each lane.
pub type Row = [u64; WARP_SIZE];

/// A row that begins a cache line, so that no vector of it lies across two.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub struct Aligned(pub Row);

/// A set of lanes, or of a block's warps.
pub type Mask = u32;

/// The members of `mask`, lowest first.
#[inline]
pub fn members(mut mask: Mask) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (mask != 0).then(|| mask.trailing_zeros() as usize % WARP_SIZE);
        mask &= mask.wrapping_sub(1);
        lowest
    })
}

/// A register of the running function, or one of the program's constants.
#[derive(Clone, Copy, PartialEq)]
pub struct Reg(u32);

impl Reg {
    const CONSTANT: u32 = 1 << 31;

    /// Takes results that are thrown away.
    pub const SINK: Self = Self(0);
    /// The carry of `add.cc`.
    pub const CARRY: Self = Self(1);
    /// How many registers every function has, before its own.
    pub const RESERVED: u32 = 2;

    pub fn own(index: u32) -> Self {
        Self(index)
    }

    pub fn constant(index: usize) -> Self {
        Self(index as u32 | Self::CONSTANT)
    }

    pub fn is_constant(self) -> bool {
        self.0 & Self::CONSTANT != 0
    }
}

pub struct Registers<'a> {
    pub rows: &'a mut [Aligned],
    pub constants: &'a [Aligned],
}

impl Registers<'_> {
    #[inline(always)]
    pub fn row(&self, reg: Reg) -> &Row {
        match reg.is_constant() {
            true => &self.constants[(reg.0 & !Reg::CONSTANT) as usize].0,
            false => &self.rows[reg.0 as usize].0,
        }
    }

    #[inline(always)]
    pub fn row_mut(&mut self, reg: Reg) -> &mut Row {
        &mut self.rows[reg.0 as usize].0
    }

    /// Gives `reg` these values, in the lanes of `mask`.
    #[inline(always)]
    pub fn set(&mut self, reg: Reg, mask: Mask, values: &Row) {
        let row = self.row_mut(reg);
        if mask == Mask::MAX {
            *row = *values;
        } else {
            // With no branch, this is vector code.
            for (lane, (old, new)) in row.iter_mut().zip(values).enumerate() {
                *old ^= (*old ^ new) & (u64::from(mask) >> lane & 1).wrapping_neg();
            }
        }
    }

    /// The lanes in which a predicate holds.
    #[inline(always)]
    pub fn truth(&self, reg: Reg) -> Mask {
        let lanes = self.row(reg).iter().enumerate();
        lanes.fold(0, |mask, (lane, &it)| mask | (it as u32 & 1) << lane)
    }
}

/// The width and sign of an integer.
#[derive(Clone, Copy)]
pub struct Integer {
    pub bits: u32,
    pub mask: u64,
    /// Its top bit, if it is signed.
    pub sign: u64,
}

impl Integer {
    pub fn new(bits: u32, signed: bool) -> Self {
        Self {
            bits,
            mask: u64::MAX >> (64 - bits),
            sign: u64::from(signed) << (bits - 1),
        }
    }

    pub fn is_signed(self) -> bool {
        self.sign != 0
    }

    /// The low bits of `raw`, extended by their sign or by zeros.
    #[inline(always)]
    pub fn extend(self, raw: u64) -> u64 {
        self.rank(raw).wrapping_sub(self.sign)
    }

    /// An unsigned number that is greater for a greater value.
    #[inline(always)]
    pub fn rank(self, raw: u64) -> u64 {
        (raw & self.mask) ^ self.sign
    }

    pub fn value(self, raw: u64) -> i128 {
        i128::from(self.rank(raw)) - i128::from(self.sign)
    }

    pub fn saturate(self, value: i128) -> u64 {
        let least = -i128::from(self.sign);
        value.clamp(least, least + i128::from(self.mask)) as u64
    }
}

/// Runs `work` as code for the vector and multiply-add instructions, where the processor has them.
#[inline(always)]
pub fn vectorized<R>(work: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
        #[target_feature(enable = "avx2,fma")]
        fn with_avx<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: the processor has both features.
        return unsafe { with_avx(work) };
    }
    work()
}
