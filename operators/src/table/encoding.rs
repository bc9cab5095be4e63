//! The ways in which a column's values lie in memory. Each is made of shared ranges of buffers.

use std::any::Any;
use std::fmt::Debug;
use std::ops::Range;
use std::sync::{Arc, Weak};

use crosslane_runtime::memory::{Buffer, Location, Placement, View};
use crosslane_runtime::{Pod, Result, Runtime};

use super::Bounds;

/// A range of a buffer that others may share.
#[derive(Clone, Debug)]
pub(crate) struct Bytes {
    buffer: Arc<dyn AnyBuffer>,
    range: Range<usize>,
}

/// A buffer of bytes, unless it was [lent](Bytes::lent).
trait AnyBuffer: Any + Debug + Send + Sync {
    fn bytes(&self) -> View<'_, u8>;
    fn byte_locations(&self) -> Vec<(Range<usize>, Location)>;
}

impl<T: Pod> AnyBuffer for Buffer<T> {
    fn bytes(&self) -> View<'_, u8> {
        self.view().as_bytes()
    }

    fn byte_locations(&self) -> Vec<(Range<usize>, Location)> {
        let in_bytes = |run: Range<usize>| run.start * size_of::<T>()..run.end * size_of::<T>();
        self.locations().into_iter().map(|(run, location)| (in_bytes(run), location)).collect()
    }
}

/// A bit for each row, in Arrow's order. A column's validity has this form too, with 0 for a null.
#[derive(Clone, Debug)]
pub(crate) struct Bits {
    pub(crate) bytes: Bytes,
    /// The place of the first row's bit within the first byte.
    pub(crate) first: usize,
}

/// How whole numbers are stored: each as its distance from a base, which is 0 in a plain column.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Frame {
    pub(crate) width: usize,
    pub(crate) is_signed: bool,
    pub(crate) base: i128,
}

#[derive(Clone, Debug)]
pub(crate) enum Encoding {
    /// Integers, the digits of decimals, the bits of floats, or the codes of a dictionary.
    Numbers(Frame, Bytes),
    Bits(Bits),
    /// The heap holds exactly the bytes from the first offset to the last. An offset has 4 or 8 bytes.
    Text {
        offset_width: usize,
        offsets: Bytes,
        heap: Bytes,
    },
    /// Byte strings of one length.
    Records {
        width: usize,
        bytes: Bytes,
    },
}

/// Evaluates an expression with `$name` standing for the type in which a frame stores its numbers.
macro_rules! with_stored {
    ($name:ident = $frame:expr, $body:expr) => {
        $crate::row::with_type!(
            $name = ($frame.width, $frame.is_signed), $body,
            (1, false) => u8, (1, true) => i8, (2, false) => u16, (2, true) => i16,
            (4, false) => u32, (4, true) => i32, (8, false) => u64, (8, true) => i64, _ => i128
        )
    };
}
pub(crate) use with_stored;

/// For macros that cover every type of integer, `i128` among them.
pub(crate) fn widen(number: impl Into<i128>) -> i128 {
    number.into()
}

impl Frame {
    /// The numbers as they are, in so many bytes.
    pub(crate) fn plain(width: usize, bounds: Bounds) -> Self {
        Self { width, is_signed: bounds.min < 0 || width == 16, base: 0 }
    }

    /// The narrowest frame for these numbers. It has a base only if that saves bytes.
    pub(crate) fn narrowest(bounds: Bounds) -> Self {
        let from_base = i128::try_from(bounds.span()).map_or(16, |span| Bounds::new(0, span).width());
        match bounds.width() {
            width if width <= from_base => Self::plain(width, bounds),
            _ => Self { width: from_base, is_signed: false, base: bounds.min },
        }
    }

    /// Reads one number of a column on the host.
    pub(crate) fn get(self, bytes: &[u8], row: usize) -> i128 {
        let stored = &bytes[row * self.width..][..self.width];
        with_stored!(T = self, self.base.wrapping_add(widen(bytemuck::pod_read_unaligned::<T>(stored))))
    }
}

/// Bytes as values. Empty ones need not be aligned.
pub(crate) fn typed<T: Pod>(bytes: &[u8]) -> &[T] {
    if bytes.is_empty() { &[] } else { bytemuck::cast_slice(bytes) }
}

pub(crate) fn typed_mut<T: Pod>(bytes: &mut [u8]) -> &mut [T] {
    if bytes.is_empty() { &mut [] } else { bytemuck::cast_slice_mut(bytes) }
}

pub(crate) fn bit(bytes: &[u8], index: usize) -> bool {
    bytes[index / 8] >> (index % 8) & 1 == 1
}

impl<T: Pod> From<Buffer<T>> for Bytes {
    fn from(buffer: Buffer<T>) -> Self {
        Self::lent(&Arc::new(buffer.into_bytes()))
    }
}

impl<T: Pod + Send + Sync> From<Vec<T>> for Bytes {
    fn from(values: Vec<T>) -> Self {
        Buffer::from(values).into()
    }
}

impl Bytes {
    /// All of a buffer that its owner goes on using as elements of its own type.
    pub(crate) fn lent<T: Pod>(buffer: &Arc<Buffer<T>>) -> Self {
        Self { range: 0..buffer.view().bytes(), buffer: buffer.clone() }
    }

    pub(crate) fn len(&self) -> usize {
        self.range.len()
    }

    /// Whether the two are the very same memory.
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.buffer, &other.buffer) && self.range == other.range
    }

    pub(crate) fn view(&self) -> View<'_, u8> {
        self.buffer.bytes().slice(self.range.clone())
    }

    /// Nothing writes to its memory for as long as this lives.
    pub(crate) fn owner(&self) -> Weak<dyn Any + Send + Sync> {
        Arc::downgrade(&self.buffer) as Weak<dyn AnyBuffer>
    }

    /// Its contents, which must be on the host.
    pub(crate) fn host(&self) -> &[u8] {
        self.view().as_slice().expect("the column was brought to the host")
    }

    pub(crate) fn is_on_host(&self) -> bool {
        self.view().placement().memory.is_host_accessible()
    }

    /// # Panics
    /// If it was lent as elements of another type, which no caller's table or column is.
    pub(crate) fn buffer(&self) -> &Buffer<u8> {
        (&*self.buffer as &dyn Any).downcast_ref().expect("the buffer holds bytes")
    }

    pub(crate) fn slice(&self, range: Range<usize>) -> Self {
        assert!(range.end <= self.len(), "{range:?} is outside {} bytes", self.len());
        Self { buffer: self.buffer.clone(), range: self.range.start + range.start..self.range.start + range.end }
    }

    pub(crate) fn to_host(&self) -> Result<Self> {
        if self.is_on_host() {
            return Ok(self.clone());
        }
        // The widest numbers must be aligned too.
        let mut copy = Buffer::from(vec![0u128; self.len().div_ceil(16)]).into_bytes();
        copy.write(0, self.view())?;
        Ok(Self::from(copy).slice(0..self.len()))
    }

    pub(crate) fn copy_to(&self, runtime: &Runtime, placement: &Placement) -> Result<Self> {
        self.copied_buffer(runtime, placement).map(Self::from)
    }

    /// Its bytes as a buffer of their own, unless anything else shares the memory.
    pub(crate) fn into_buffer(self) -> Result<Buffer<u8>, Self> {
        let is_own = Arc::strong_count(&self.buffer) == 1 && (&*self.buffer as &dyn Any).is::<Buffer<u8>>();
        if !is_own {
            return Err(self);
        }
        let own = (self.buffer as Arc<dyn Any + Send + Sync>).downcast::<Buffer<u8>>().ok().and_then(Arc::into_inner);
        let mut buffer = own.expect("nothing shares the buffer");
        buffer.keep(self.range);
        Ok(buffer)
    }

    pub(crate) fn copied_buffer(&self, runtime: &Runtime, placement: &Placement) -> Result<Buffer<u8>> {
        let mut copy = runtime.buffer::<u8>(self.len(), placement)?;
        copy.write(0, self.view()).map(|()| copy)
    }

    /// The stretches of its bytes that each have one location.
    pub(crate) fn locations(&self) -> impl Iterator<Item = (Range<usize>, Location)> {
        let within = |byte: usize| byte.clamp(self.range.start, self.range.end) - self.range.start;
        self.buffer
            .byte_locations()
            .into_iter()
            .map(move |(run, location)| (within(run.start)..within(run.end), location))
    }
}

impl Bits {
    pub(crate) fn new(bytes: impl Into<Bytes>) -> Self {
        Self { bytes: bytes.into(), first: 0 }
    }

    pub(crate) fn collect(bits: impl Iterator<Item = bool>) -> Self {
        let mut bytes = Vec::<u8>::new();
        for (index, bit) in bits.enumerate() {
            bytes.resize(index / 8 + 1, 0);
            bytes[index / 8] |= u8::from(bit) << (index % 8);
        }
        Self::new(bytes)
    }

    /// The first so many bits of each part, end to end. A missing part is all ones, and the bits past the end are zero.
    pub(crate) fn concatenate<'a>(parts: impl IntoIterator<Item = (Option<&'a Self>, usize)>) -> Vec<u8> {
        let (mut all, mut pending, mut pending_bits) = (Vec::new(), 0u16, 0);
        for (part, rows) in parts {
            let part = part.map(|bits| (bits.bytes.host(), bits.first));
            for start in (0..rows).step_by(8) {
                let next_eight = part.map_or(u16::MAX, |(bytes, first)| {
                    let (at, shift) = ((first + start) / 8, (first + start) % 8);
                    u16::from_le_bytes([bytes[at], bytes.get(at + 1).copied().unwrap_or(0)]) >> shift
                });
                let count = (rows - start).min(8);
                pending |= (next_eight & ((1 << count) - 1)) << pending_bits;
                pending_bits += count;
                if pending_bits >= 8 {
                    all.push(pending as u8);
                    (pending, pending_bits) = (pending >> 8, pending_bits - 8);
                }
            }
        }
        all.extend((pending_bits > 0).then_some(pending as u8));
        all
    }

    /// The bytes that hold these rows, and the place of the first row's bit in them.
    pub(crate) fn locate(&self, rows: &Range<usize>) -> (Range<usize>, usize) {
        let (start, end) = (self.first + rows.start, self.first + rows.end);
        (start / 8..end.div_ceil(8), start % 8)
    }

    pub(crate) fn slice(&self, rows: &Range<usize>) -> Self {
        let (bytes, first) = self.locate(rows);
        Self { bytes: self.bytes.slice(bytes), first }
    }

    /// Among the first so many.
    pub(crate) fn count_zeros(&self, rows: usize) -> usize {
        rows - count_ones(&Self::concatenate([(Some(self), rows)]))
    }

    pub(crate) fn get(&self, row: usize) -> bool {
        bit(self.bytes.host(), self.first + row)
    }
}

impl Encoding {
    pub(crate) fn text(offsets: Vec<u64>, heap: impl Into<Bytes>) -> Self {
        Self::Text { offset_width: 8, offsets: offsets.into(), heap: heap.into() }
    }

    /// The ranges of memory that it is made of. The first grows with the rows.
    pub(crate) fn parts(&self) -> impl Iterator<Item = &Bytes> {
        let (first, second) = match self {
            Self::Numbers(_, bytes) | Self::Bits(Bits { bytes, .. }) | Self::Records { bytes, .. } => (bytes, None),
            Self::Text { offsets, heap, .. } => (offsets, Some(heap)),
        };
        std::iter::once(first).chain(second)
    }

    pub(crate) fn parts_mut(&mut self) -> impl Iterator<Item = &mut Bytes> {
        let (first, second) = match self {
            Self::Numbers(_, bytes) | Self::Bits(Bits { bytes, .. }) | Self::Records { bytes, .. } => (bytes, None),
            Self::Text { offsets, heap, .. } => (offsets, Some(heap)),
        };
        std::iter::once(first).chain(second)
    }

    /// For each of its parts, the bytes that these rows take. Offsets that are on a GPU are fetched.
    pub(crate) fn locate(&self, rows: &Range<usize>) -> Result<Vec<Range<usize>>> {
        Ok(match self {
            Self::Numbers(Frame { width, .. }, _) | Self::Records { width, .. } => {
                std::iter::once(rows.start * width..rows.end * width).collect()
            }
            Self::Bits(bits) => vec![bits.locate(rows).0],
            &Self::Text { offset_width: width, ref offsets, ref heap } => {
                let wanted = rows.start * width..(rows.end + 1) * width;
                if wanted.len() == offsets.len() {
                    return Ok(vec![wanted, 0..heap.len()]);
                }
                let offset = |row: usize| {
                    let mut word = [0; 8];
                    let stored = offsets.view().slice(row * width..(row + 1) * width);
                    stored.copy_to_slice(&mut word[..width]).map(|()| u64::from_le_bytes(word) as usize)
                };
                let first = offset(0)?;
                vec![wanted, offset(rows.start)? - first..offset(rows.end)? - first]
            }
        })
    }

    pub(crate) fn slice(&self, rows: &Range<usize>) -> Result<Self> {
        if let Self::Bits(bits) = self {
            return Ok(Self::Bits(bits.slice(rows)));
        }
        let mut sliced = self.clone();
        sliced.parts_mut().zip(self.locate(rows)?).for_each(|(part, range)| *part = part.slice(range));
        Ok(sliced)
    }
}

/// One row of a text column, from the offsets and the heap of any rows that include it.
#[inline(always)]
pub(crate) fn text_at<'a>(offset_width: usize, offsets: &[u8], heap: &'a [u8], row: usize) -> &'a [u8] {
    let offset = |row: usize| match offset_width {
        4 => typed::<u32>(offsets)[row] as usize,
        _ => typed::<u64>(offsets)[row] as usize,
    };
    &heap[offset(row) - offset(0)..offset(row + 1) - offset(0)]
}

pub(crate) fn count_ones(bits: &[u8]) -> usize {
    bits.iter().map(|byte| byte.count_ones() as usize).sum()
}
