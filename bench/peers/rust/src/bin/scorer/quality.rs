//! PDQ's measure of how much detail a picture has.

use crate::{SIDE, Thumbnail};

pub const BEST: u32 = 100;
const SCALE: u32 = 90;

/// Of one row at the most, so the sum fits 16 bits.
fn gradients(first: &[u8], second: &[u8]) -> u32 {
    let steps = first.iter().zip(second);
    let sum: u16 = steps
        .map(|(u, v)| u16::from(u.abs_diff(*v)) * 100 / 255)
        .sum();
    u32::from(sum)
}

pub fn quality(pixels: &Thumbnail) -> u32 {
    let (rows, _) = pixels.as_chunks::<SIDE>();
    let mut above = &rows[0];
    let mut total = 0;
    for row in rows {
        // Repeating the last pixel adds nothing, and makes the loop whole vectors.
        let mut right = [row[SIDE - 1]; SIDE];
        right[..SIDE - 1].copy_from_slice(&row[1..]);
        total += gradients(row, &right) + gradients(row, above);
        if total >= BEST * SCALE {
            return BEST;
        }
        above = row;
    }
    total / SCALE
}
