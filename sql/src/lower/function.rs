//! The scalar functions that have kernels.

use crosslane_operators::query::{DatePart, Expression, Math};
use datafusion::common::ScalarValue;
use datafusion::physical_expr::{PhysicalExprRef, ScalarFunctionExpr};

use super::expression::{Kernel, constant, kernel, operation, unary};
use crate::exact::Checked;
use crate::function::OwnFunction;

const MATH: &[(&str, Math)] = &[
    ("sqrt", Math::Sqrt),
    ("cbrt", Math::Cbrt),
    ("exp", Math::Exp),
    ("ln", Math::Ln),
    ("log2", Math::Log2),
    ("log10", Math::Log10),
    ("sin", Math::Sin),
    ("cos", Math::Cos),
    ("tan", Math::Tan),
    ("asin", Math::Asin),
    ("acos", Math::Acos),
    ("atan", Math::Atan),
    ("sinh", Math::Sinh),
    ("cosh", Math::Cosh),
    ("tanh", Math::Tanh),
    ("degrees", Math::Degrees),
    ("radians", Math::Radians),
    ("signum", Math::Signum),
    ("isnan", Math::IsNan),
    ("power", Math::Power),
    ("atan2", Math::Atan2),
];

const DATE_PARTS: &[(&str, DatePart)] = &[
    ("year", DatePart::Year),
    ("isoyear", DatePart::IsoYear),
    ("quarter", DatePart::Quarter),
    ("month", DatePart::Month),
    ("week", DatePart::Week),
    ("day", DatePart::Day),
    ("dow", DatePart::DayOfWeek),
    ("isodow", DatePart::IsoDayOfWeek),
    ("doy", DatePart::DayOfYear),
    ("hour", DatePart::Hour),
    ("minute", DatePart::Minute),
    ("second", DatePart::Second),
    ("millisecond", DatePart::Millisecond),
    ("microsecond", DatePart::Microsecond),
    ("nanosecond", DatePart::Nanosecond),
    ("epoch", DatePart::Epoch),
];

pub(super) fn kernel_of(call: &ScalarFunctionExpr) -> Option<Kernel<'_>> {
    let (function, arguments) = (call.fun().inner(), call.args());
    if let Some(Checked { operator, .. }) = function.downcast_ref() {
        return operation(&arguments[0], *operator, &arguments[1]);
    }
    if let Some(OwnFunction { function, .. }) = function.downcast_ref() {
        return kernel(arguments, |all| Expression::call(function, all.to_vec()));
    }
    let binary = |build: fn(Expression, Expression) -> Expression| {
        kernel(arguments, move |both| build(both[0].clone(), both[1].clone()))
    };
    match (super::is_built_in(call.fun().inner().as_ref()).then(|| call.name())?, arguments) {
        ("abs", [number]) => unary(number, Expression::abs),
        ("floor", [number]) => unary(number, Expression::floor),
        ("ceil", [number]) => unary(number, Expression::ceil),
        (name @ ("round" | "trunc"), [number, places @ ..]) => {
            let (round, places) = (
                if name == "round" { Expression::round } else { Expression::trunc },
                places.first().map_or(Some(0), whole)?,
            );
            unary(number, move |number| round(number, places))
        }
        ("nullif", [_, _]) => binary(Expression::null_if),
        ("coalesce", _) => kernel(arguments, |all| Expression::coalesce(all.to_vec())),
        ("character_length", [text]) => unary(text, Expression::length),
        ("octet_length", [text]) => unary(text, Expression::octet_length),
        ("starts_with", [_, _]) => binary(Expression::starts_with),
        ("ends_with", [_, _]) => binary(Expression::ends_with),
        ("contains", [_, _]) => binary(Expression::contains),
        ("substr", [_, _]) => binary(Expression::substring_from),
        ("substr", [_, _, _]) => kernel(arguments, |all| all[0].clone().substring(all[1].clone(), all[2].clone())),
        (name @ ("date_part" | "date_trunc"), [part, moment]) => {
            let part = find(DATE_PARTS, constant(part)?.try_as_str()??)?;
            let apply = if name == "date_part" { Expression::date_part } else { Expression::date_trunc };
            unary(moment, move |moment| apply(moment, part))
        }
        (name, _) => {
            find(MATH, name).and_then(|math| kernel(arguments, move |all| Expression::math(math, all.to_vec())))
        }
    }
}

fn find<T: Copy>(table: &[(&str, T)], name: &str) -> Option<T> {
    table.iter().find(|(own, _)| own.eq_ignore_ascii_case(name)).map(|&(_, found)| found)
}

fn whole(number: &PhysicalExprRef) -> Option<i32> {
    match *constant(number)? {
        ScalarValue::Int32(number) => number,
        ScalarValue::Int64(number) => number?.try_into().ok(),
        _ => None,
    }
}
