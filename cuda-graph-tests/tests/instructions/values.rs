//! Seeded operands: the edge values of each type, and random ones.

/// SplitMix64. The tables depend on every number, so a crate's generator, which may change from
/// one release to the next, will not do.
pub struct Random(pub u64);

impl Random {
    pub fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        scramble(self.0)
    }

    pub fn below(&mut self, limit: u64) -> u64 {
        self.next() % limit
    }

    /// So many bits, often ending in a run of zeros or ones, as ties and carries need.
    fn bits(&mut self, count: u32) -> u64 {
        let (raw, run) = (self.next(), ones(self.below(u64::from(count) + 1) as u32));
        [raw, raw, raw & !run, raw | run][self.below(4) as usize] & ones(count)
    }
}

pub fn scramble(value: u64) -> u64 {
    let value = (value ^ value >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let value = (value ^ value >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
    value ^ value >> 31
}

fn ones(count: u32) -> u64 {
    u64::MAX.unbounded_shr(64 - count)
}

/// The bits of a float's exponent, and of its fraction.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Format(u32, u32);

const SINGLE: Format = Format(8, 23);

impl Format {
    pub fn bits(self) -> u32 {
        1 + self.0 + self.1
    }

    pub fn mask(self) -> u64 {
        ones(self.bits())
    }

    fn bias(self) -> u64 {
        ones(self.0 - 1)
    }

    fn join(self, sign: u64, exponent: u64, fraction: u64) -> u64 {
        (sign << self.0 | exponent.min(ones(self.0))) << self.1 | fraction
    }

    pub fn value(self, raw: u64) -> f64 {
        let (exponent, fraction) = (raw >> self.1 & ones(self.0), raw & ones(self.1));
        let scale = (exponent.max(1) as f64 - self.bias() as f64).exp2();
        let part = fraction as f64 / (1u64 << self.1) as f64;
        let magnitude = match (exponent, fraction) {
            (0, _) => part * scale,
            _ if exponent < ones(self.0) => (1.0 + part) * scale,
            (_, 0) => f64::INFINITY,
            _ => f64::NAN,
        };
        [magnitude, -magnitude][(raw >> (self.bits() - 1)) as usize]
    }

    /// Zeros, the ends of the subnormal and normal ranges, the neighbours of 1, ties, infinities,
    /// and both quiet and signalling NaNs.
    fn edges(self) -> Vec<u64> {
        let (bias, top) = (self.bias(), ones(self.0));
        let (full, half) = (ones(self.1), 1 << (self.1 - 1));
        let magnitudes = [
            [(0, 0), (0, 1), (0, half), (0, full), (1, 0), (1, 1)],
            [
                (bias - 1, 0),
                (bias - 1, full),
                (bias, 0),
                (bias, 1),
                (bias, half),
                (bias + 1, half / 2),
            ],
            [
                (top - 1, 0),
                (top - 1, full),
                (top, 0),
                (top, 1),
                (top, half),
                (top, full),
            ],
        ];
        let both = |&(exponent, fraction)| [0, 1].map(|sign| self.join(sign, exponent, fraction));
        magnitudes.iter().flatten().flat_map(both).collect()
    }

    fn random(self, random: &mut Random) -> u64 {
        let exponent = match random.below(6) {
            0 => random.below(1 << self.0),
            1 => random.below(3),
            // The ranges of the integers and of the narrower floats.
            2 => (self.bias() + random.below(67)) & ones(self.0),
            3 => (self.bias() + random.below(44)).saturating_sub(26),
            _ => self.bias() + random.below(8) - 3,
        };
        self.join(random.below(2), exponent, random.bits(self.1))
    }
}

/// What an operand holds: a PTX type, or a narrower choice of one's values.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kind {
    Integer(u32),
    Float(Format),
    /// Two floats in one register.
    Pair(Format),
    Predicate,
    /// A predicate that is often the same in a whole warp or block.
    Runs,
    /// An integer with few values, so that lanes match.
    Few(u32),
    /// A count of bits or lanes, now and then far too large.
    Amount,
    /// Below 32.
    Lane,
    /// An `f32` between -2π and 2π, where the manual bounds a sine, or one that is not finite.
    Angle,
    /// An `f32` between 0 and 1.
    Fraction,
}

impl Kind {
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "e4m3" => Self::Float(Format(4, 3)),
            "e5m2" => Self::Float(Format(5, 2)),
            "f16" => Self::Float(Format(5, 10)),
            "bf16" => Self::Float(Format(8, 7)),
            "f32" => Self::Float(SINGLE),
            "f64" => Self::Float(Format(11, 52)),
            "pred" => Self::Predicate,
            "runs" => Self::Runs,
            "few32" => Self::Few(32),
            "few64" => Self::Few(64),
            "amount" => Self::Amount,
            "lane" => Self::Lane,
            "angle" => Self::Angle,
            "fraction" => Self::Fraction,
            "u16x2" | "s16x2" => Self::Integer(32),
            _ => match name.strip_suffix("x2") {
                Some(element) => Self::Pair(Self::named(element)?.format()?),
                None => Self::Integer(name.strip_prefix(['b', 'u', 's', 'i'])?.parse().ok()?),
            },
        })
    }

    pub fn bits(self) -> u32 {
        match self {
            Self::Integer(bits) | Self::Few(bits) => bits,
            Self::Float(format) => format.bits(),
            Self::Pair(format) => 2 * format.bits(),
            Self::Predicate | Self::Runs => 1,
            Self::Amount | Self::Lane | Self::Angle | Self::Fraction => 32,
        }
    }

    pub fn format(self) -> Option<Format> {
        match self {
            Self::Float(format) | Self::Pair(format) => Some(format),
            Self::Angle | Self::Fraction => Some(SINGLE),
            _ => None,
        }
    }

    fn edges(self) -> Vec<u64> {
        match self {
            Self::Integer(bits) => {
                let powers = [0, 1, 7, 8, 15, 16, 23, 24, 31, 32, 63].into_iter();
                let powers = powers.filter(|&it| it < bits).map(|it| 1u64 << it);
                let around = powers.flat_map(|it| [it - 1, it, it.wrapping_neg()]);
                let all = around.chain([3, (1 << (bits - 1)) + 1]);
                all.map(|it| it & ones(bits)).collect()
            }
            Self::Float(format) => format.edges(),
            Self::Pair(format) => {
                let edges = format.edges();
                let pairs = edges.iter().zip(edges.iter().cycle().skip(7));
                pairs
                    .map(|(low, high)| high << format.bits() | low)
                    .collect()
            }
            Self::Amount => vec![
                0,
                1,
                15,
                16,
                17,
                31,
                32,
                33,
                63,
                64,
                65,
                255,
                256,
                257,
                0x10001,
                1 << 31,
                ones(32),
            ],
            Self::Angle => {
                let is_far = |&raw: &u64| (7.0..f64::INFINITY).contains(&SINGLE.value(raw).abs());
                SINGLE
                    .edges()
                    .into_iter()
                    .filter(|it| !is_far(it))
                    .collect()
            }
            Self::Predicate => vec![0, 1],
            Self::Runs | Self::Few(_) | Self::Lane | Self::Fraction => Vec::new(),
        }
    }

    fn random(self, row: usize, random: &mut Random) -> u64 {
        // Stretches of 128 rows and then of 16 take turns at being all 0, all 1 and mixed.
        let stretch = (if row < 1024 { row / 128 } else { row / 16 } as u64) % 5;
        match self {
            Self::Integer(bits) => {
                let length = bits.min(1 + random.below(u64::from(bits) * 3 / 2) as u32);
                (random.bits(length) ^ random.below(2).wrapping_neg()) & ones(bits)
            }
            Self::Float(format) => format.random(random),
            Self::Pair(format) => format.random(random) << format.bits() | format.random(random),
            Self::Runs | Self::Few(_) if stretch < 3 => stretch / 2,
            Self::Predicate | Self::Runs => random.below(2),
            Self::Few(bits) => random.below(2) << (bits - 1) | random.below(3),
            Self::Amount => random.below(70),
            Self::Lane => random.below(32),
            Self::Angle => (random.below(12_560_000) as f32 / 1e6 - 6.28125)
                .to_bits()
                .into(),
            Self::Fraction => SINGLE.join(0, SINGLE.bias() - 1 - random.below(3), random.bits(23)),
        }
    }

    /// A value for a whole kernel: a float between -2 and 2, or an integer that is not 0.
    pub fn ordinary(self, random: &mut Random) -> u64 {
        match self {
            Self::Float(format) => {
                let (sign, exponent) = (random.below(2), format.bias() - random.below(4));
                format.join(sign, exponent, random.next() & ones(format.1))
            }
            _ => self.random(0, random).max(1),
        }
    }
}

/// Four operands a row. The first rows have every pair of edge values of the first two operands,
/// if there is room, and the rest mix edge values with random ones.
pub fn operands(kinds: [Option<Kind>; 4], rows: usize) -> Vec<[u64; 4]> {
    let edges = kinds.map(|kind| kind.map_or(vec![0], Kind::edges));
    let pairs = Some(edges[0].len() * edges[1].len()).filter(|&pairs| pairs < rows);
    let mut random = Random(1);
    let mut operand = |row: usize, column: usize| {
        let (Some(kind), own) = (kinds[column], &edges[column]) else {
            return 0;
        };
        let is_listed = row < pairs.unwrap_or(0);
        match column {
            0 if is_listed => own[row % own.len()],
            1 if is_listed => own[row / edges[0].len()],
            _ if !own.is_empty() && random.below(if is_listed { 2 } else { 8 }) == 0 => {
                own[random.below(own.len() as u64) as usize]
            }
            _ => kind.random(row, &mut random),
        }
    };
    let rows = (0..rows).map(|row| [0, 1, 2, 3].map(|column| operand(row, column)));
    rows.collect()
}
