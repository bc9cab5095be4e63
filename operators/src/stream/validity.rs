//! Nulls on a stream.
//!
//! Behind its values, a relation has a validity bitmap for each column that may hold nulls, as a table does. Kernels move
//! and fold whole values. So for the length of an operator, each bitmap is unpacked into a `u32` for each row.

use crosslane_kernels::{PACK_VALIDITY, UNPACK_VALIDITY};
use crosslane_runtime::Result;

use super::GpuRelation;
use crate::Value;
use crate::gpu::{Algorithm, BITMAP, Launcher, Length, Rows};
use crate::kernel::Instance;
use crate::relation::Schema;

impl Schema {
    /// The widths of the key, the values and the bitmaps.
    pub(super) fn stored_widths<K>(&self) -> Vec<usize> {
        self.widths::<K>().into_iter().chain(self.nullable.iter().map(|_| BITMAP)).collect()
    }

    /// The same as an algorithm sees them.
    pub(crate) fn unpacked_widths<K>(&self) -> Vec<usize> {
        self.widths::<K>().into_iter().chain(self.nullable.iter().map(|_| 4)).collect()
    }

    /// Where among those a value column has its validity.
    pub(crate) fn validity_of(&self, value: usize) -> Option<usize> {
        self.nullable.binary_search(&value).ok().map(|place| 1 + self.value_types.len() + place)
    }
}

/// An algorithm on unpacked validity, with the relations that it is to read.
pub(crate) struct Queued<'a, K> {
    algorithm: &'a dyn Algorithm,
    pub(super) inputs: Vec<&'a GpuRelation<K>>,
    input_widths: Vec<Vec<usize>>,
    /// Of the result.
    pub(super) schema: Schema,
    conforming: usize,
    blanks: Vec<u128>,
}

impl<'a, K: Value> Queued<'a, K> {
    pub(crate) fn new(algorithm: &'a dyn Algorithm, inputs: &[&'a GpuRelation<K>], schema: Schema) -> Self {
        let input_widths = inputs.iter().map(|input| input.schema.stored_widths::<K>()).collect();
        Self { algorithm, inputs: inputs.to_vec(), input_widths, schema, conforming: 0, blanks: Vec::new() }
    }

    /// For a result that has the columns of the one input.
    pub(crate) fn alike(algorithm: &'a dyn Algorithm, input: &'a GpuRelation<K>) -> Self {
        Self::new(algorithm, &[input], input.schema.clone())
    }

    /// The first so many inputs come with validity for the columns that have it in the result, and for no others.
    pub(crate) fn conforming(self, inputs: usize) -> Self {
        Self { conforming: inputs, ..self }
    }

    /// Each null is read as its column's number of up to 16 bytes.
    pub(crate) fn blanking(self, blanks: Vec<u128>) -> Self {
        Self { blanks, ..self }
    }

    pub(crate) fn scratch_bytes(&self) -> Result<usize> {
        GpuRelation::scratch_bytes(self, &self.inputs)
    }

    /// # Safety
    /// The rows must be those of that input.
    unsafe fn unpacked(&self, launcher: &mut Launcher, input: usize, rows: &Rows) -> Result<Rows> {
        let (own, length) = (&self.inputs[input].schema, rows.length);
        let bitmap = |value| own.validity_of(value).map_or(0, |place| rows.columns[place]);
        let mut columns = rows.columns[..=own.value_types.len()].to_vec();
        for (&value, &blank) in own.nullable.iter().filter_map(|value| Some((value, self.blanks.get(*value)?))) {
            let (values, width) = (columns[1 + value], own.value_types[value].width());
            // SAFETY: the column and its bitmap have these rows.
            columns[1 + value] =
                unsafe { Unpacking { bitmap: bitmap(value), values, width, blank }.launch(launcher, length) }?;
        }
        for &value in if input < self.conforming { &self.schema.nullable } else { &own.nullable } {
            // SAFETY: as above.
            columns
                .push(unsafe { Unpacking { bitmap: bitmap(value), ..Unpacking::ALL_VALID }.launch(launcher, length) }?);
        }
        Ok(Rows { columns, length })
    }
}

// SAFETY: the algorithm gets the columns that it asks for, and the other kernels stay within the capacities.
unsafe impl<K: Value> Algorithm for Queued<'_, K> {
    fn input_widths(&self, input: usize) -> &[usize] {
        &self.input_widths[input]
    }

    fn output_widths(&self) -> Vec<usize> {
        let mut widths = self.algorithm.output_widths();
        widths.iter_mut().rev().take(self.schema.nullable.len()).for_each(|width| *width = BITMAP);
        widths
    }

    fn capacity(&self, inputs: &[usize]) -> usize {
        self.algorithm.capacity(inputs)
    }

    fn summary_bytes(&self) -> usize {
        self.algorithm.summary_bytes()
    }

    unsafe fn launch(&self, launcher: &mut Launcher, inputs: &[Rows], output: &Rows) -> Result<()> {
        let (length, values) = (output.length, output.columns.len() - self.schema.nullable.len());
        let mut unpacked = Rows { columns: output.columns.clone(), length };
        for column in &mut unpacked.columns[values..] {
            *column = launcher.scratch(4 * length.capacity())?;
        }
        // SAFETY: the caller gives the rows of these relations, and each new column has their capacity.
        unsafe {
            let inputs = inputs.iter().enumerate().map(|(input, rows)| self.unpacked(launcher, input, rows));
            let inputs = inputs.collect::<Result<Vec<_>>>()?;
            self.algorithm.launch(launcher, &inputs, &unpacked)?;
            unpacked.columns.iter().zip(&output.columns).skip(values).try_for_each(|(words, bitmap)| {
                launcher.launch(packing(), launcher.strided(length.capacity()), &[words, &length, bitmap])
            })
        }
    }
}

/// Makes a column that has `blank` in the place of each null. The other rows have their values, or 1 if there are none.
pub(crate) struct Unpacking {
    /// Without one, no row is null.
    bitmap: u64,
    values: u64,
    width: usize,
    blank: u128,
}

impl Unpacking {
    pub(crate) const ALL_VALID: Self = Self { bitmap: 0, values: 0, width: 4, blank: 0 };

    /// Gives the address of the column, which is in the scratch.
    ///
    /// # Safety
    /// The bitmap and the values must each be missing or have so many rows.
    pub(crate) unsafe fn launch(&self, launcher: &mut Launcher, length: Length) -> Result<u64> {
        let (output, words) = (launcher.scratch(self.width * length.capacity())?, self.width / 4);
        let (grid, blank) = (launcher.strided(length.capacity() * words), bytemuck::cast::<_, [u32; 4]>(self.blank));
        let instance = Instance::new(UNPACK_VALIDITY, format_args!("{words}"));
        // SAFETY: passed on to the caller.
        unsafe { launcher.launch(instance, grid, &[&self.bitmap, &self.values, &blank, &length, &output]) }
            .map(|()| output)
    }
}

fn packing() -> Instance {
    Instance::new(PACK_VALIDITY, format_args!("u32"))
}

#[cfg(test)]
pub(crate) fn instances() -> Vec<Instance> {
    vec![packing(), Instance::new(UNPACK_VALIDITY, format_args!("4"))]
}
