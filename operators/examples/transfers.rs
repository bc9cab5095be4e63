//! Moves money between accounts and refuses overdrafts, on a GPU if there is one.

use crosslane_operators::runtime::{Runtime, memory::Placement, schedule::Execution};
use crosslane_operators::{Abort, CudaProcedure, Database, Epoch, Execute, Result, Transaction};

const ACCOUNTS: u64 = 1000;
const OPENING_BALANCE: u64 = 100;

/// The first write is to the payer, and the second to the payee.
fn transfer(transaction: &mut Transaction, amount: &u64) -> Result<(), Abort> {
    let payer = transaction.write::<u64>()?;
    *payer = payer.checked_sub(*amount).ok_or(Abort)?;
    *transaction.write::<u64>()? += amount;
    Ok(())
}

const TRANSFER: &str = "
struct Nothing {};
bool transfer(Transaction& transaction, const u64& amount, Nothing&) {
  u64& payer = transaction.write<u64>();
  if (payer < amount) return false;
  payer -= amount;
  transaction.write<u64>() += amount;
  return true;
}";

fn main() -> Result<()> {
    let runtime = Runtime::new()?;
    let placement = if runtime.check_cuda().is_ok() { Placement::device(0) } else { Placement::pageable() };
    let mut bank = Database::new(&runtime, &placement)?;
    let accounts = bank.add_table(&[OPENING_BALANCE; ACCOUNTS as usize])?;

    let payments = (0..10_000u64).map(|number| (number % 97, [number * number % ACCOUNTS, number * 7 % ACCOUNTS]));
    let epoch =
        Epoch::new(&bank, payments.map(|(amount, both)| (amount, both.map(|account| accounts.write(account)))))?;
    // SAFETY: it returns, and touches only its records.
    let on_gpu = unsafe { CudaProcedure::new(TRANSFER, "transfer") };
    let executed = Execute::new(transfer, Some(&on_gpu)).run(&mut bank, &epoch, &runtime, &Execution::default())?;

    let refused = executed.value.to_vec()?.iter().filter(|output| output.is_none()).count();
    let total: u64 = bank.to_vec(accounts)?.iter().sum();
    println!(
        "on the {}: {refused} of {} transfers refused, and {total} in all accounts",
        executed.report.devices,
        epoch.len()
    );
    assert_eq!(total, ACCOUNTS * OPENING_BALANCE);
    Ok(())
}
