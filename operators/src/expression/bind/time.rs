//! Dates and times. All of the calendar is in two primitives: the month of a day, and the first day of a month.

use std::sync::Arc;

use crosslane_runtime::Result;

use super::{Binder, Value};
use crate::expression::scalar::{first_day_of, month_of};
use crate::expression::{Class, DatePart, Interval, Primitive, Program, Register};
use crate::table::{Bounds, TimeUnit, Type};

/// The calendar of any other zone needs its history of offsets.
pub(super) fn is_utc(zone: &Option<Arc<str>>) -> bool {
    zone.as_deref().is_none_or(|zone| ["UTC", "+00:00", "Etc/UTC", "+00", "+0000"].contains(&zone))
}

/// A value as the days since 1970, which a time lacks, and the time within its day.
struct Moment {
    day: Option<Register>,
    time: Register,
    unit: TimeUnit,
}

impl Program {
    /// Applies a function that never falls, so that the ends of the bounds give the new ones.
    fn rising(&mut self, primitive: Primitive, function: fn(i64) -> i64, number: Register) -> Register {
        let [min, max] = [number.bounds.min, number.bounds.max].map(|end| function(end as i64).into());
        let number = self.in_class(number, Class::Narrow);
        self.apply(primitive, &[number], Bounds::new(min, max))
    }

    fn month_of(&mut self, day: Register) -> Register {
        self.rising(Primitive::MonthOf, month_of, day)
    }

    fn first_day_of(&mut self, month: Register) -> Register {
        self.rising(Primitive::FirstDayOf, first_day_of, month)
    }

    /// The first day of the period of so many months that holds a day.
    fn start_of_months(&mut self, day: Register, months: i128) -> Register {
        let month = self.month_of(day);
        let first = self.round_down(month, months);
        self.first_day_of(first)
    }

    fn round_down(&mut self, number: Register, step: i128) -> Register {
        let steps = self.divide_down(number, step).0;
        self.times(steps, step)
    }

    /// The days since the latest day that was so many days before a Thursday, as the first day of 1970 was.
    fn days_into_week(&mut self, day: Register, before_thursday: i128) -> Register {
        let shifted = self.plus(day, before_thursday);
        self.divide_down(shifted, 7).1
    }

    fn monday_of(&mut self, day: Register) -> Register {
        let since_monday = self.days_into_week(day, 3);
        self.subtract(day, since_monday)
    }

    fn days_into_months(&mut self, day: Register, months: i128) -> Register {
        let start = self.start_of_months(day, months);
        let days = self.subtract(day, start);
        self.assume(days, Bounds::new(0, 31 * months - 1))
    }

    fn part_of_day(&mut self, part: DatePart, day: Register) -> Option<Register> {
        use DatePart::*;
        let monday = self.monday_of(day);
        // A week belongs to the year of its Thursday.
        let day = if matches!(part, IsoYear | Week) { self.plus(monday, 3) } else { day };
        let month = self.month_of(day);
        let (year, month_of_year) = self.divide_down(month, 12);
        let (since_first, first) = match part {
            Year | IsoYear => (year, 1970),
            Quarter => (self.divide_down(month_of_year, 3).0, 1),
            Month => (month_of_year, 1),
            Week => {
                let days = self.days_into_months(day, 12);
                (self.divide_down(days, 7).0, 1)
            }
            Day => (self.days_into_months(day, 1), 1),
            DayOfYear => (self.days_into_months(day, 12), 1),
            DayOfWeek => (self.days_into_week(day, 4), 0),
            IsoDayOfWeek => (self.days_into_week(day, 3), 1),
            _ => return None,
        };
        Some(self.plus(since_first, first))
    }
}

/// The nanoseconds in a period that always has as many, and in the period within which it is counted.
fn nanoseconds(part: DatePart) -> Option<(i128, i128)> {
    const MINUTE: i128 = 60_000_000_000;
    Some(match part {
        DatePart::Hour => (60 * MINUTE, 24 * 60 * MINUTE),
        DatePart::Minute => (MINUTE, 60 * MINUTE),
        DatePart::Second => (1_000_000_000, MINUTE),
        DatePart::Millisecond => (1_000_000, MINUTE),
        DatePart::Microsecond => (1000, MINUTE),
        DatePart::Nanosecond => (1, MINUTE),
        _ => return None,
    })
}

fn nanoseconds_in(unit: TimeUnit) -> i128 {
    TimeUnit::Nanosecond.per_second() / unit.per_second()
}

impl Binder<'_> {
    fn moment(&mut self, value: &Value) -> Result<Moment> {
        match &value.data_type {
            Type::Date => Ok(Moment { day: Some(value.data), time: Register::ZERO, unit: TimeUnit::Second }),
            &Type::Time(unit) => Ok(Moment { day: None, time: value.data, unit }),
            Type::Timestamp(unit, zone) if is_utc(zone) => {
                let (day, time) = self.program.divide_down(value.data, unit.per_day());
                Ok(Moment { day: Some(day), time, unit: *unit })
            }
            _ => Err(self.mistyped([value])),
        }
    }

    /// A value of the same type, from a new day and time.
    fn at(&mut self, value: &Value, Moment { day, time, unit }: Moment) -> Value {
        let data = match (&value.data_type, day) {
            (Type::Date, Some(day)) => day,
            (_, day) => {
                let midnight = self.program.times(day.unwrap_or(Register::ZERO), unit.per_day());
                self.program.add(midnight, time)
            }
        };
        self.fitted(Value { data, ..value.clone() })
    }

    pub(super) fn date_part(&mut self, part: DatePart, value: &Value) -> Result<Value> {
        let Moment { day, time, unit } = self.moment(value)?;
        if part == DatePart::Epoch {
            let per_count = if value.data_type == Type::Date { unit.per_day() } else { 1 };
            let units = self.program.times(value.data, per_count);
            let arguments =
                [self.program.on_floats(Primitive::ToFloat, &[units]), self.program.float(unit.per_second() as f64)];
            return Ok(value.with(Type::Float64, self.program.on_floats(Primitive::DivideFloat, &arguments)));
        }
        let count = match nanoseconds(part) {
            Some((step, period)) => {
                let time = self.program.times(time, nanoseconds_in(unit));
                let within = self.program.divide_down(time, period).1;
                Some(self.program.divide_down(within, step).0)
            }
            None => day.and_then(|day| self.program.part_of_day(part, day)),
        };
        let count = count.ok_or_else(|| self.mistyped([value]))?;
        Ok(self.fitted(value.with(if part == DatePart::Nanosecond { Type::Int64 } else { Type::Int32 }, count)))
    }

    pub(super) fn date_trunc(&mut self, period: DatePart, value: &Value) -> Result<Value> {
        let moment = self.moment(value)?;
        if let Some((step, _)) = nanoseconds(period) {
            let time = self.program.round_down(moment.time, (step / nanoseconds_in(moment.unit)).max(1));
            return Ok(self.at(value, Moment { time, ..moment }));
        }
        let day = match (period, moment.day) {
            (DatePart::Year, Some(day)) => self.program.start_of_months(day, 12),
            (DatePart::Quarter, Some(day)) => self.program.start_of_months(day, 3),
            (DatePart::Month, Some(day)) => self.program.start_of_months(day, 1),
            (DatePart::Week, Some(day)) => self.program.monday_of(day),
            (DatePart::Day, Some(day)) => day,
            _ => return Err(self.mistyped([value])),
        };
        Ok(self.at(value, Moment { day: Some(day), time: Register::ZERO, ..moment }))
    }

    /// A date takes the whole days of the interval's time, and a timestamp rounds that down to its unit.
    pub(super) fn add_interval(&mut self, interval: Interval, value: &Value) -> Result<Value> {
        let Moment { day: Some(mut day), time, unit } = self.moment(value)? else { return Err(self.mistyped([value])) };
        let program = &mut *self.program;
        if interval.months != 0 {
            let (month, months) = (program.month_of(day), program.literal(interval.months.into()));
            let (month, days_in) = (program.add(month, months), program.days_into_months(day, 1));
            let next_month = program.plus(month, 1);
            let [first, following] = [month, next_month].map(|month| program.first_day_of(month));
            let (same, last) = (program.add(first, days_in), program.plus(following, -1));
            day = program.min(same, last);
        }
        let nanoseconds = i128::from(interval.nanoseconds);
        let whole_days = if value.data_type == Type::Date { nanoseconds / TimeUnit::Nanosecond.per_day() } else { 0 };
        let days = program.literal(i128::from(interval.days) + whole_days);
        let units = program.literal(nanoseconds.div_euclid(nanoseconds_in(unit)));
        let moved = Moment { day: Some(program.add(day, days)), time: program.add(time, units), unit };
        Ok(self.at(value, moved))
    }
}
