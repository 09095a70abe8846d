//! The pHash of a thumbnail. Every inner loop runs along a row, so that the compiler vectorises it.

use std::array::from_fn;
use std::f64::consts::PI;
use std::ops::{Add, Sub};

use crate::{SIDE, Thumbnail};

const HALF: usize = SIDE / 2;
/// The frequencies that are kept, on each axis.
const KEPT: usize = 8;
/// Output `o` of a line reads this many inputs, from `2 * o - MARGIN`.
const TAPS: usize = 12;
const MARGIN: usize = 5;
/// Pillow's fixed point.
const PRECISION: u32 = 22;
const ROUNDING: i32 = 1 << (PRECISION - 1);
/// A coefficient this near to the median counts as equal to it.
const TIE: f64 = 1e-6;

/// The picture at half its width, between margins of zeros.
type Narrow = [[i32; HALF]; SIDE + 2 * MARGIN];

pub struct Hasher {
    /// By tap, then by output. The filter is symmetric, so one weight serves two taps, also at
    /// the borders, where what lies outside the picture is read as zero.
    weights: [[i32; HALF]; TAPS / 2],
    /// By position, then by frequency, for the first half of a line. The second mirrors it.
    cosines: [[f64; KEPT]; HALF / 2],
}

fn sinc(x: f64) -> f64 {
    (PI * x).sin() / (PI * x)
}

fn lanczos(tap: usize) -> f64 {
    let offset = (tap as f64 - MARGIN as f64 - 0.5) / 2.0;
    sinc(offset) * sinc(offset / 3.0)
}

fn weight(tap: usize, output: usize) -> i32 {
    let inside = |each: &usize| (MARGIN..MARGIN + SIDE).contains(&(2 * output + each));
    let total: f64 = (0..TAPS).filter(inside).map(lanczos).sum();
    (lanczos(tap) / total * f64::from(1 << PRECISION)).round() as i32
}

fn to_pixel(sum: i32) -> i32 {
    (sum >> PRECISION).clamp(0, 255)
}

fn bits_above_median(coefficients: &[f64; KEPT * KEPT]) -> u64 {
    let mut ordered = *coefficients;
    let (lower, above, _) = ordered.select_nth_unstable_by(KEPT * KEPT / 2, f64::total_cmp);
    let below = lower.iter().copied().fold(f64::MIN, f64::max);
    let limit = (below + *above) / 2.0 + TIE;
    coefficients
        .iter()
        .fold(0, |bits, &each| bits << 1 | u64::from(each > limit))
}

impl Hasher {
    pub fn new() -> Self {
        let cosine = |x: usize, u: usize| (PI * (u * (2 * x + 1)) as f64 / SIDE as f64).cos();
        Self {
            weights: from_fn(|tap| from_fn(|output| weight(tap, output))),
            cosines: from_fn(|x| from_fn(|u| 2.0 * cosine(x, u))),
        }
    }

    pub fn hash(&self, pixels: &Thumbnail) -> u64 {
        let mut narrow = [[0; HALF]; SIDE + 2 * MARGIN];
        let mut small = [[0; HALF]; HALF];
        self.halve_width(pixels, &mut narrow);
        self.halve_height(&narrow, &mut small);
        let vertical = self.transform(&small);
        let both = self.transform(&from_fn(|x| from_fn::<_, KEPT, _>(|u| vertical[u][x])));
        bits_above_median(&from_fn(|bit| both[bit % KEPT][bit / KEPT]))
    }

    /// With even and odd pixels apart, one tap of a whole row reads consecutive values.
    fn halve_width(&self, pixels: &Thumbnail, narrow: &mut Narrow) {
        const PAD: usize = MARGIN.div_ceil(2);
        // Each row's last zeros are also the next one's first.
        const STRIDE: usize = HALF + PAD;
        let mut even = [0; SIDE * STRIDE + PAD];
        let mut odd = [0; SIDE * STRIDE + PAD];
        for (y, row) in pixels.as_chunks::<SIDE>().0.iter().enumerate() {
            for (x, pair) in row.as_chunks().0.iter().enumerate() {
                let both = u16::from_le_bytes(*pair);
                even[PAD + y * STRIDE + x] = both & 255;
                odd[PAD + y * STRIDE + x] = both >> 8;
            }
        }
        for (y, row) in narrow[MARGIN..][..SIDE].iter_mut().enumerate() {
            let even = &even[y * STRIDE..][..STRIDE + PAD];
            let odd = &odd[y * STRIDE..][..STRIDE + PAD];
            for x in 0..HALF {
                let pairs = [
                    odd[x] + even[x + 6],
                    even[x + 1] + odd[x + 5],
                    odd[x + 1] + even[x + 5],
                    even[x + 2] + odd[x + 4],
                    odd[x + 2] + even[x + 4],
                    even[x + 3] + odd[x + 3],
                ];
                let mut sum = ROUNDING;
                for (pair, weights) in pairs.iter().zip(&self.weights) {
                    sum += weights[x] * i32::from(*pair);
                }
                row[x] = to_pixel(sum);
            }
        }
    }

    fn halve_height(&self, narrow: &Narrow, small: &mut [[i32; HALF]; HALF]) {
        for (y, row) in small.iter_mut().enumerate() {
            let inputs = &narrow[2 * y..][..TAPS];
            for (x, output) in row.iter_mut().enumerate() {
                let mut sum = ROUNDING;
                for (tap, weights) in self.weights.iter().enumerate() {
                    sum += weights[y] * (inputs[tap][x] + inputs[TAPS - 1 - tap][x]);
                }
                *output = to_pixel(sum);
            }
        }
    }

    /// The lowest frequencies of each column's DCT-II.
    fn transform<T, const WIDTH: usize>(&self, rows: &[[T; WIDTH]; HALF]) -> [[f64; WIDTH]; KEPT]
    where
        T: Copy + Add<Output = T> + Sub<Output = T> + Into<f64>,
    {
        let mut output = [[0.0; WIDTH]; KEPT];
        for (y, cosines) in self.cosines.iter().enumerate() {
            let (near, far) = (&rows[y], &rows[HALF - 1 - y]);
            for x in 0..WIDTH {
                let folded = [(near[x] + far[x]).into(), (near[x] - far[x]).into()];
                for (u, sums) in output.iter_mut().enumerate() {
                    sums[x] += cosines[u] * folded[u % 2];
                }
            }
        }
        output
    }
}
