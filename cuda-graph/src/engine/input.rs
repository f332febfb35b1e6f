//! An input of a step, padded to its bucket.

use super::{InputRing, invalid, refuse_capturing};
use crate::util::Attempt;
use crate::{Buffer, Context, Enqueue, Op, Pod, Result, StreamHandle};

/// Enough for one step that runs, one that is queued and one that is being prepared.
const SLOTS: usize = 3;

/// Rows at a fixed place in device memory, which graphs read and each run writes anew.
///
/// A graph works on all the rows of its bucket, and those past the batch would hold what an earlier
/// step left. So each write sets them to a padding, which has no default: zero is a real token and
/// a real cache slot.
///
/// ```
/// # use cuda_graph::engine::PaddedInput;
/// # let ctx = cuda_graph::Context::new(0)?;
/// # let stream = ctx.stream()?;
/// // Up to four rows of two elements.
/// let mut slots = PaddedInput::new(&ctx, &ctx.buffer_zeroed::<i32>(8)?, 2, -1)?;
/// slots.write(&stream, &[0, 1, 2, 3], 3)?;
/// assert_eq!(stream.read(&slots.rows(3)?)?, [0, 1, 2, 3, -1, -1]);
/// # Ok::<(), cuda_graph::Error>(())
/// ```
#[derive(Debug)]
pub struct PaddedInput<T> {
    buffer: Buffer<T>,
    row_len: usize,
    padding: T,
    ring: InputRing<T>,
}

impl<T: Pod> PaddedInput<T> {
    /// Uses `buffer` as rows of `row_len` elements. It needs as many as the largest batch has.
    ///
    /// # Errors
    ///
    /// `row_len` is 0, or the buffer is not a whole number of rows.
    pub fn new(context: &Context, buffer: &Buffer<T>, row_len: usize, padding: T) -> Result<Self> {
        whole_rows(buffer.len(), row_len).cannot("make a padded input")?;
        Ok(Self {
            buffer: buffer.clone(),
            row_len,
            padding,
            ring: InputRing::new(context, SLOTS, buffer.len())?,
        })
    }

    /// The first `count` rows, for a step to read.
    ///
    /// # Errors
    ///
    /// There are not that many.
    pub fn rows(&self, count: usize) -> Result<Buffer<T>> {
        let capacity = self.buffer.len() / self.row_len;
        if count > capacity {
            return Err(invalid(format_args!(
                "{count} rows are wanted of an input that has {capacity}"
            )));
        }
        self.buffer.slice(..count * self.row_len)
    }

    /// Queues an upload of the rows in `values`, and of padding up to `bucket` rows. It goes through
    /// an [`InputRing`], so the host can be three writes ahead of the device.
    ///
    /// # Errors
    ///
    /// `values` is not a whole number of rows or has more than `bucket`, the input has fewer than
    /// `bucket`, or the stream is capturing.
    pub fn write(&mut self, stream: &StreamHandle, values: &[T], bucket: usize) -> Result<()> {
        let to = self.target(values.len(), bucket).cannot("write an input")?;
        self.ring.upload(stream, &to, |slot| {
            let (batch, rest) = slot.split_at_mut(values.len());
            batch.copy_from_slice(values);
            rest.fill(self.padding);
        })
    }

    /// Like [`Self::write`], for rows that are already on the device.
    pub fn copy_from(
        &mut self,
        mut stream: &StreamHandle,
        values: &Buffer<T>,
        bucket: usize,
    ) -> Result<()> {
        let mut copy = || {
            refuse_capturing(stream)?;
            let to = self.target(values.len(), bucket)?;
            stream.enqueue(Op::copy(values, &to.slice(..values.len())?).label("input"))?;
            stream.enqueue(Op::fill(&to.slice(values.len()..)?, self.padding).label("padding"))
        };
        copy().map(drop).cannot("copy to an input")
    }

    /// The rows of `bucket`, if `len` elements are a batch that fits it.
    fn target(&self, len: usize, bucket: usize) -> Result<Buffer<T>> {
        match whole_rows(len, self.row_len)? {
            batch if batch > bucket => Err(invalid(format_args!(
                "{batch} rows do not fit a bucket of {bucket}"
            ))),
            _ => self.rows(bucket),
        }
    }
}

fn whole_rows(len: usize, row_len: usize) -> Result<usize> {
    if row_len == 0 || !len.is_multiple_of(row_len) {
        return Err(invalid(format_args!(
            "{len} elements are not a whole number of rows of {row_len}"
        )));
    }
    Ok(len / row_len)
}
