// The Gregorian calendar, in days and months from the start of 1970. Mirrors operators/src/expression/scalar.rs.
#pragma once

#include "common/integers.cuh"

namespace primitive {

constexpr i64 MOST_DAYS = 1ll << 50, DAYS_BEFORE_1970 = 719468, MONTHS_BEFORE_1970 = 1970 * 12 - 2;
constexpr i64 DAYS_IN_400_YEARS = 146097;

__device__ inline i64 divide_down(i64 number, i64 divisor) { return number / divisor - (number % divisor < 0); }
__device__ inline i64 within_calendar(i64 count) { return max(min(count, i64(MOST_DAYS)), -MOST_DAYS); }

__device__ inline i64 month_of(i64 day) {
  const i64 quarters = 4 * (within_calendar(day) + DAYS_BEFORE_1970) + 3;
  const i64 century = divide_down(quarters, DAYS_IN_400_YEARS);
  const u32 rest = u32(quarters - century * DAYS_IN_400_YEARS) | 3, day_of_year = rest % 1461 / 4;
  return 12 * (100 * century + rest / 1461) + (5 * day_of_year + 2) / 153 - MONTHS_BEFORE_1970;
}

__device__ inline i64 first_day_of(i64 month) {
  const i64 months = within_calendar(month) + MONTHS_BEFORE_1970, year = divide_down(months, 12);
  const i64 leap_days = divide_down(year, 4) - divide_down(year, 100) + divide_down(year, 400);
  return 365 * year + leap_days + (153 * u32(months - 12 * year) + 2) / 5 - DAYS_BEFORE_1970;
}

}  // namespace primitive
