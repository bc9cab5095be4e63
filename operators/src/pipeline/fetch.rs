//! Reads a column at any row, where a scan reads it in order.

use crate::expression::{Primitive, Program, Register};
use crate::table::{Bits, Bounds, Bytes, Frame};

pub(super) fn fetch_bit(program: &mut Program, bits: &Bits, row: Register) -> Register {
    let first = if bits.first == 0 { Register::ZERO } else { program.literal(bits.first as i128) };
    let arguments = [program.memory(bits.bytes.clone()), program.add(row, first)];
    program.test(Primitive::LookUpBit, &arguments)
}

/// From an array of `u32` whose numbers are at most `most`.
pub(crate) fn fetch_u32(program: &mut Program, array: &Bytes, most: usize, index: Register) -> Register {
    let array = program.memory(array.clone());
    program.apply(Primitive::LookUp32, &[array, index], Bounds::new(0, most as i128))
}

/// From numbers of up to 8 bytes. A row past their end gives an unspecified one.
pub(super) fn fetch_number(
    program: &mut Program,
    frame: Frame,
    bytes: &Bytes,
    bounds: Bounds,
    row: Register,
) -> Register {
    let primitive = match frame.width {
        1 => Primitive::LookUp8,
        2 => Primitive::LookUp16,
        4 => Primitive::LookUp32,
        _ => Primitive::LookUp,
    };
    // The narrow primitives know no sign. With that bit flipped, a number is its distance from the least of its width.
    let sign = if frame.is_signed && frame.width < 8 { 1 << (8 * frame.width - 1) } else { 0 };
    let arguments = [program.memory(bytes.clone()), row];
    let stored = program.apply(primitive, &arguments, Bounds::of_width(frame.width, frame.is_signed && sign == 0));
    let (flip, base) = (program.constant(sign), frame.base - sign);
    let distance = program.xor(stored, flip);
    let distance =
        program.assume(distance, Bounds::new(bounds.min.saturating_sub(base), bounds.max.saturating_sub(base)));
    let base = if base == 0 { Register::ZERO } else { program.literal(base) };
    program.add(distance, base)
}
