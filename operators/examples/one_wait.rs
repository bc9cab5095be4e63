//! Finds the users who came on both of two days: upload, sort, unique, intersection and download,
//! on two streams, with one host wait.

use crosslane_operators::runtime::Runtime;
use crosslane_operators::runtime::memory::Placement;
use crosslane_operators::{GpuRelation, Merge, OnStream, Relation, Result, SetOperation, Sort, Unique};

const VISITS: u32 = 1 << 22;
const USERS: u32 = 3 << 18;

fn distinct(on: &mut OnStream, visits: Relation<u32>) -> Result<GpuRelation<u32>> {
    let uploaded = on.upload(visits)?;
    let sorted = Sort::new(&uploaded).queue(on)?;
    Unique::new(&sorted).queue(on)
}

fn main() -> Result<()> {
    let runtime = Runtime::new()?;
    let visits_by_multiples_of = |step| {
        let users = Vec::from_iter((0..VISITS).map(|visit| visit * step % USERS));
        Relation::from(users).copy_to(&runtime, &Placement::pinned())
    };
    let (monday, tuesday) = (visits_by_multiples_of(2)?, visits_by_multiples_of(3)?);

    let gpu = runtime.gpu(0)?;
    let mut first = OnStream::new(&runtime, gpu, &gpu.stream("monday")?);
    let mut second = OnStream::new(&runtime, gpu, &gpu.stream("tuesday")?);
    let (monday, tuesday) = (distinct(&mut first, monday)?, distinct(&mut second, tuesday)?);
    let both = Merge::new(&monday, &tuesday).operation(SetOperation::Intersection).queue(&mut first)?;
    let users = first.download(&both)?.wait()?;

    assert!(users.keys_to_vec()?.into_iter().eq((0..USERS).step_by(6)));
    println!("{} users came on both days", users.len());
    Ok(())
}
