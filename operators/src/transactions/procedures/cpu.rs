//! Gets an epoch ready on CPU threads.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crosslane_runtime::memory::Buffer;
use crosslane_runtime::{Error, Result, require};
use rayon::prelude::*;

use super::steps::{Additions, Declared, Steps};
use super::{Declaration, Procedures, Requests};
use crate::gpu::MOST_ROWS;
use crate::transactions::fault::Failure;
use crate::transactions::index::Workshop;
use crate::transactions::store::{HostStore, RawRun, RawTable, Store, VACANT_ROW, pair};
use crate::transactions::tag::{LOADED_TAG, tag_of};
use crate::transactions::work::{Access, Status, address, slice_at};
use crate::{Version, Versions};

/// A thread takes so many transactions at a time, or so many other elements.
const PIECE_TRANSACTIONS: usize = 256;
const PIECE_ELEMENTS: usize = 4096;

pub(super) struct CpuSteps<'a> {
    pub(super) procedures: &'a Procedures<'a>,
    pub(super) shop: &'a Workshop<'a>,
    pub(super) cpus: &'a [usize],
    pub(super) database: u64,
}

impl CpuSteps<'_> {
    /// Gives what came of each piece of a range, in order.
    fn for_pieces<T: Send>(
        &self,
        length: usize,
        piece: usize,
        work: impl Fn(Range<usize>) -> T + Sync,
    ) -> Result<Vec<T>> {
        let mut outcomes = Vec::from_iter((0..length).step_by(piece).map(|_| None));
        let cpus = &self.cpus[..self.cpus.len().min(outcomes.len().max(1))];
        let pieces = Mutex::new((0..length).step_by(piece).zip(&mut outcomes));
        let take = || pieces.lock().expect("no holder panics").next();
        let take_all = |_| {
            while let Some((start, outcome)) = take() {
                *outcome = Some(work(start..length.min(start + piece)));
            }
        };
        let ran = catch_unwind(AssertUnwindSafe(|| self.shop.runtime.on_cpus(cpus, take_all)));
        ran.unwrap_or_else(|panic| Err(Error::from_panic(&*panic)))?;
        Ok(outcomes.into_iter().flatten().collect())
    }

    /// Has each transaction that is to run declare itself. `conclude` gets every one, and whether it ran and goes on.
    fn pass<'s, T: Default + Send>(
        &self,
        (store, failure, is_second): (HostStore<'s>, &'s Failure, bool),
        (requests, given): (&Requests, &[Status]),
        conclude: impl Fn(&mut T, &mut Declaration, Option<bool>) + Sync,
    ) -> Result<Vec<(T, Declaration<'s>)>> {
        let (bytes, size) = (requests.bytes.as_slice()?, requests.request_bytes);
        let pieces = self.for_pieces(given.len(), PIECE_TRANSACTIONS, |numbers| {
            let (mut found, mut declaration) = (T::default(), Declaration::new(store, failure, is_second));
            for number in numbers.take_while(|_| !failure.is_set()) {
                let request = &bytes[number * size..][..size];
                declaration.begin(number);
                let declare = || (self.procedures.of(request).declare)(&mut declaration, request).is_ok();
                let goes_on = (given[number] == Status::RUNNING).then(declare);
                if goes_on == Some(false) {
                    declaration.additions.clear();
                }
                conclude(&mut found, &mut declaration, goes_on);
            }
            (found, declaration)
        });
        failure.check().and(pieces)
    }

    fn failure(&self) -> Failure<'_> {
        Failure::new(&self.shop.execution, self.procedures.settings.patience)
    }

    /// # Safety
    /// As for the steps.
    unsafe fn reach<'s>(&self, store: Store) -> HostStore<'s> {
        // SAFETY: passed on to the caller.
        unsafe { HostStore::new(store, self.database) }
    }

    /// The sum of the counts before each, and then of all.
    fn starts(&self, counts: impl Iterator<Item = u32>) -> Result<Buffer<u32>> {
        let starts = crate::table::starts(counts.map(|count| count as usize));
        self.shop.joined([Vec::from_iter(starts.into_iter().map(|start| start as u32))])
    }
}

/// What a piece of the second pass finds, beside its accesses and guesses.
#[derive(Default)]
struct Concluded {
    statuses: Vec<Status>,
    reasons: Vec<u8>,
    counts: Vec<u32>,
    accesses: usize,
    spoiler: Option<usize>,
}

impl Steps for CpuSteps<'_> {
    unsafe fn find_additions(
        &mut self,
        store: Store,
        requests: &Requests,
        given: &Buffer<Status>,
    ) -> Result<Additions> {
        type Found = (Vec<u64>, Vec<i64>, Vec<u32>);
        let note = |(keys, amounts, counts): &mut Found, declaration: &mut Declaration, _| {
            keys.extend(declaration.additions.iter().map(|addition| pair(addition.0, declaration.number)));
            amounts.extend(declaration.additions.iter().map(|addition| addition.1));
            counts.push(declaration.additions.len() as u32);
        };
        // SAFETY: passed on to the caller.
        let (store, failure) = (unsafe { self.reach(store) }, self.failure());
        let pieces = self.pass((store, &failure, false), (requests, given.as_slice()?), note)?;
        let (keys, amounts, counts): (Vec<_>, Vec<_>, Vec<_>) = pieces.into_iter().map(|(found, _)| found).collect();
        Ok(Additions {
            keys: self.shop.joined(keys)?,
            amounts: self.shop.joined(amounts)?,
            counts: self.shop.joined(counts)?,
        })
    }

    unsafe fn declare(
        &mut self,
        store: Store,
        requests: &Requests,
        given: &Buffer<Status>,
        settled: Option<&Buffer<u32>>,
    ) -> Result<Declared> {
        let (given, settled) = (given.as_slice()?, settled.map(Buffer::as_slice).transpose()?);
        let conclude = |found: &mut Concluded, declaration: &mut Declaration, goes_on: Option<bool>| {
            let (number, settled) = (declaration.number, settled.map_or(0, |counts| counts[declaration.number]));
            let status = match goes_on {
                None => given[number],
                Some(_) if !declaration.has_added(settled) => {
                    found.spoiler = found.spoiler.or((settled > 0).then_some(number));
                    Status::DEFERRED
                }
                Some(false) => Status::ABORTED,
                Some(true) if settled > 0 => Status::ADDING,
                Some(true) => Status::RUNNING,
            };
            if status < Status::RUNNING {
                declaration.accesses.truncate(found.accesses);
            }
            found.counts.push((declaration.accesses.len() - found.accesses) as u32);
            found.accesses = declaration.accesses.len();
            found.statuses.push(status);
            found.reasons.push(declaration.reason);
        };
        // SAFETY: passed on to the caller.
        let (store, failure, shop) = (unsafe { self.reach(store) }, self.failure(), self.shop);
        let pieces = self.pass((store, &failure, true), (requests, given), conclude)?;
        let (found, (accesses, guesses)): (Vec<_>, (Vec<_>, Vec<_>)) =
            pieces.into_iter().map(|(found, it)| (found, (it.accesses, it.guesses.into_inner()))).unzip();
        require!(
            accesses.iter().map(Vec::len).sum::<usize>() <= MOST_ROWS,
            "an epoch has at most {MOST_ROWS} operations"
        );
        Ok(Declared {
            statuses: shop.joined(found.iter().map(|piece| piece.statuses.clone()))?,
            reasons: shop.joined(found.iter().map(|piece| piece.reasons.clone()))?,
            starts: self.starts(found.iter().flat_map(|piece| piece.counts.iter().copied()))?,
            accesses: shop.joined(accesses)?,
            guesses: shop.joined(guesses)?,
            spoiler: found.iter().find_map(|piece| piece.spoiler),
        })
    }

    unsafe fn new_keys(
        &mut self,
        store: Store,
        accesses: &Buffer<Access>,
        index: u32,
        first_row: u32,
    ) -> Result<(Buffer<u64>, Buffer<u32>)> {
        // SAFETY: passed on to the caller.
        let (store, accesses) = (unsafe { self.reach(store) }, accesses.as_slice()?);
        let is_new = |&&Access { key, table, is_write }: &&Access| {
            is_write != 0 && store.tables[table as usize].index == index && store.row_of(table, key).is_none()
        };
        let list = |piece: Range<usize>| Vec::from_iter(accesses[piece].iter().filter(is_new).map(|access| access.key));
        let keys = self.shop.joined::<u64>(self.for_pieces(accesses.len(), PIECE_ELEMENTS, list)?)?;
        let rows = Vec::from_iter((0..keys.len() as u32).map(|place| first_row.wrapping_add(place)));
        Ok((keys, rows.into()))
    }

    unsafe fn resolve(&mut self, store: Store, accesses: &Buffer<Access>) -> Result<(Buffer<u32>, Buffer<u8>)> {
        // SAFETY: passed on to the caller.
        let (store, accesses) = (unsafe { self.reach(store) }, accesses.as_slice()?);
        let resolve = |&Access { key, table, is_write }: &Access| {
            (store.tables[table as usize].first_record + store.row_of(table, key).unwrap_or(VACANT_ROW), is_write as u8)
        };
        let pieces =
            self.for_pieces(accesses.len(), PIECE_ELEMENTS, |piece| accesses[piece].iter().map(resolve).unzip())?;
        let (records, writes): (Vec<Vec<u32>>, Vec<Vec<u8>>) = pieces.into_iter().unzip();
        Ok((self.shop.joined(records)?, self.shop.joined(writes)?))
    }

    unsafe fn note_writers(
        &mut self,
        store: Store,
        records: &Buffer<u32>,
        plan: &Buffer<Versions>,
        slot_writers: Option<&mut Buffer<u64>>,
    ) -> Result<()> {
        // SAFETY: passed on to the caller. The buffer is borrowed mutably.
        let (store, slot_writers) =
            unsafe { (self.reach(store), slot_writers.map(|all| slice_at::<AtomicU64>(address(all), all.len()))) };
        let (records, plan) = (records.as_slice()?, plan.as_slice()?);
        let note = |position: usize| match (plan[position], slot_writers) {
            (Versions { source, version }, _) if source == version => {}
            (versions @ Versions { version: Version::FINAL, .. }, _) => {
                let tag = slot_writers.map_or(0, |_| tag_of(store.raw.first_tag, position));
                // SAFETY: the plan is this epoch's.
                unsafe { store.locate(records[position], versions) }.target.tag.store(tag, Relaxed);
            }
            (Versions { version, .. }, writers) => {
                if let Some((writers, slot)) = writers.zip(version.slot()) {
                    writers[slot].store(pair(records[position], position), Relaxed);
                }
            }
        };
        self.for_pieces(plan.len(), PIECE_ELEMENTS, |piece| piece.for_each(note)).map(drop)
    }

    unsafe fn check_guesses(&mut self, store: Store, declared: &mut Declared) -> Result<()> {
        // SAFETY: passed on to the caller.
        let (store, guesses, starts) =
            (unsafe { self.reach(store) }, declared.guesses.as_slice()?, declared.starts.as_slice()?);
        let stale_in = |piece: Range<usize>| {
            let stale = guesses[piece].iter().filter(|guess| {
                let latest = |row| store.latest(guess.table, row, starts[guess.transaction as usize] as usize);
                store
                    .rows_in(guess.table, guess.first..=guess.last)
                    .any(|(_, row)| latest(row).source.version != Version::PREVIOUS)
            });
            Vec::from_iter(stale.map(|guess| guess.transaction as usize))
        };
        let statuses = declared.statuses.as_mut_slice()?;
        for number in self.for_pieces(guesses.len(), PIECE_ELEMENTS, stale_in)?.concat() {
            if std::mem::replace(&mut statuses[number], Status::DEFERRED) == Status::ADDING {
                declared.spoiler.get_or_insert(number);
            }
        }
        Ok(())
    }

    unsafe fn apply_additions(&mut self, store: Store) -> Result<()> {
        // SAFETY: passed on to the caller.
        let store = unsafe { self.reach(store) };
        store
            .additions
            .chunk_by(|a, b| a >> 32 == b >> 32)
            .for_each(|own| store.apply_additions((own[0] >> 32) as u32));
        Ok(())
    }

    unsafe fn count_live_keys(&mut self, store: Store, index: u32, run: RawRun) -> Result<Buffer<u32>> {
        // SAFETY: passed on to the caller.
        let (store, rows) = unsafe { (self.reach(store), slice_at::<u32>(run.rows, run.keys.length as usize)) };
        let tables = Vec::from_iter((0..).zip(store.tables).filter(|(_, table)| table.index == index).map(|it| it.0));
        let is_live = |&row: &u32| tables.iter().any(|&table| store.previous(table, row).was_present);
        let flags =
            self.for_pieces(rows.len(), PIECE_ELEMENTS, |piece| Vec::from_iter(rows[piece].iter().map(is_live)))?;
        self.starts(flags.into_iter().flatten().map(u32::from))
    }

    unsafe fn move_records(
        &mut self,
        store: Store,
        (table, run): (u32, RawRun),
        places: &Buffer<u32>,
        (target, new_keys, new_rows): (RawTable, &mut Buffer<u64>, &mut Buffer<u32>),
    ) -> Result<()> {
        let (length, places, stride) = (run.keys.length as usize, places.as_slice()?, target.stride as usize);
        // SAFETY: passed on to the caller.
        let (store, keys, rows) =
            unsafe { (self.reach(store), slice_at::<u64>(run.keys.keys, length), slice_at::<u32>(run.rows, length)) };
        let (new_keys, new_rows) = (address(new_keys), address(new_rows));
        let move_one = |old: usize| {
            let (place, step) = (places[old] as usize, store.previous(table, rows[old]));
            let row = VACANT_ROW as usize + 1 + place;
            // SAFETY: each live key has a place and a row of its own, which the new run and the new table have room for.
            unsafe {
                (new_keys as *mut u64).add(place).write(keys[old]);
                (new_rows as *mut u32).add(place).write(row as u32);
                if step.was_present {
                    (target.tags as *mut u64).add(2 * row).write(LOADED_TAG);
                    std::ptr::copy_nonoverlapping(
                        step.source.bytes,
                        (target.versions as *mut u8).add(row * stride),
                        stride,
                    );
                }
            }
        };
        let move_live = |piece: Range<usize>| piece.filter(|&old| places[old] < places[old + 1]).for_each(move_one);
        self.for_pieces(length, PIECE_ELEMENTS, move_live).map(drop)
    }

    fn zeros(&mut self, length: usize) -> Result<Buffer<u64>> {
        let mut zeros = self.shop.buffer(length)?;
        zeros.as_mut_slice()?.par_chunks_mut(1 << 16).for_each(|piece| piece.fill(0));
        Ok(zeros)
    }
}
