//! Arrow IPC, as a file or as a saved stream.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::ptr::NonNull;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_buffer::Buffer;
use arrow_ipc::reader::{FileDecoder, StreamReader, read_footer_length};
use arrow_ipc::{Block, convert, root_as_footer, root_as_message};
use arrow_schema::SchemaRef;
use rayon::prelude::*;

use super::{Batch, Cause, Column, Part, Reader};

struct Ipc {
    path: PathBuf,
    rows: u64,
}

pub(super) fn open(path: &Path) -> Result<Part, Cause> {
    let (schema, bare) = read(path, Vec::new()).map_err(|cause| match cause.is::<ForeignByteOrder>() {
        true => cause,
        false => format!("it is not a whole Arrow file: {cause}").into(),
    })?;
    let columns = schema.fields().iter().map(|field| Column::from(field.as_ref().clone())).collect();
    let reader = Ipc { path: path.to_owned(), rows: bare.iter().map(|batch| batch.num_rows() as u64).sum() };
    Ok(Part { path: path.to_owned(), columns, reader: Box::new(reader) })
}

impl Reader for Ipc {
    fn pieces(&self) -> Vec<u64> {
        vec![self.rows]
    }

    fn read(&self, _: usize, columns: &[usize]) -> Result<Vec<Batch>, Cause> {
        Ok(read(&self.path, columns.to_vec())?.1.into_iter().map(|batch| batch.into_parts().1).collect())
    }
}

/// The whole schema, and batches of some of its columns.
fn read(path: &Path, columns: Vec<usize>) -> Result<(SchemaRef, Vec<RecordBatch>), Cause> {
    let bytes = map(path)?;
    if !bytes.starts_with(b"ARROW1") {
        return read_stream(&bytes, columns);
    }
    let (body, trailer) = bytes.split_last_chunk().ok_or("it has no footer")?;
    let footer_start = body.len().checked_sub(read_footer_length(*trailer)?).ok_or("its footer is too long")?;
    let footer = root_as_footer(&body[footer_start..]).map_err(|error| error.to_string())?;
    let schema = schema_of(footer.schema())?;

    let mut decoder = FileDecoder::new(schema.clone(), footer.version()).with_projection(columns);
    let slice = |block: &Block| -> Result<Buffer, Cause> {
        let [start, head, body] =
            [block.offset(), block.metaDataLength().into(), block.bodyLength()].map(usize::try_from);
        let (start, length) = (start?, head? + body?);
        bytes.get(start..).and_then(|rest| rest.get(..length)).ok_or("a batch lies past its end")?;
        Ok(bytes.slice_with_length(start, length))
    };
    for block in footer.dictionaries().iter().flatten() {
        decoder.read_dictionary(block, &slice(block)?)?;
    }
    let blocks = Vec::from_iter(footer.recordBatches().iter().flatten());
    let batches = blocks.into_par_iter().map(|block| Ok(decoder.read_record_batch(block, &slice(block)?)?));
    Ok((schema, batches.filter_map(Result::transpose).collect::<Result<_, Cause>>()?))
}

fn read_stream(bytes: &[u8], columns: Vec<usize>) -> Result<(SchemaRef, Vec<RecordBatch>), Cause> {
    /// Without it, a stream that is cut between two batches would read as a shorter one.
    const END_MARK: [u8; 8] = [0xff, 0xff, 0xff, 0xff, 0, 0, 0, 0];
    if !bytes.starts_with(&END_MARK[..4]) || !bytes.ends_with(&END_MARK) {
        return Err("it does not begin and end as a file or a stream does".into());
    }
    // The first message follows its mark and its length.
    let first = root_as_message(&bytes[END_MARK.len()..]).map_err(|error| error.to_string())?;
    let schema = schema_of(first.header_as_schema())?;
    Ok((schema, StreamReader::try_new(bytes, Some(columns))?.collect::<Result<_, _>>()?))
}

#[derive(Debug, thiserror::Error)]
#[error("its numbers are big-endian; read it with pyarrow, and write it again on this machine")]
struct ForeignByteOrder;

/// These readers of arrow-rs neither swap bytes nor look at their order, and panic at a type that they do not know.
fn schema_of(stored: Option<arrow_ipc::Schema>) -> Result<SchemaRef, Cause> {
    let stored = stored.ok_or("it has no schema")?;
    if !stored.endianness().equals_to_target_endianness() {
        return Err(ForeignByteOrder.into());
    }
    Ok(Arc::new(std::panic::catch_unwind(|| convert::fb_to_schema(stored)).map_err(|_| "its schema is damaged")?))
}

/// So that the pages of other columns are never read.
fn map(path: &Path) -> std::io::Result<Buffer> {
    // SAFETY: an input must not change while it is in use, and nothing here writes to one.
    let mapping = Arc::new(unsafe { memmap2::Mmap::map(&File::open(path)?) }?);
    let (start, length) = (NonNull::from(&mapping[..]).cast(), mapping.len());
    // SAFETY: the buffer keeps the mapping.
    Ok(unsafe { Buffer::from_custom_allocation(start, length, mapping) })
}
