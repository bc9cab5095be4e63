//! Finds columns by the names that people give them.

use std::collections::HashMap;

/// Letter case and spaces around a name do not count.
pub fn fold(name: &str) -> String {
    name.trim().to_lowercase()
}

/// The names of some columns, each of which is found in constant time.
pub struct Names<'a> {
    all: Vec<&'a str>,
    by_fold: HashMap<String, Vec<usize>>,
}

impl<'a> FromIterator<&'a str> for Names<'a> {
    fn from_iter<I: IntoIterator<Item = &'a str>>(names: I) -> Self {
        let (all, mut by_fold) = (Vec::from_iter(names), HashMap::<_, Vec<_>>::new());
        all.iter().enumerate().for_each(|(position, name)| by_fold.entry(fold(name)).or_default().push(position));
        Self { all, by_fold }
    }
}

impl Names<'_> {
    /// The position of a column, or why there is none. An exact name wins over one that is the same when folded.
    pub fn find(&self, wanted: &str) -> Result<usize, String> {
        let (names, alike) = (&self.all, self.alike(wanted));
        let exact = Vec::from_iter(alike.iter().copied().filter(|&position| names[position] == wanted));
        match *if exact.is_empty() { alike } else { &exact } {
            [only] => Ok(only),
            [] => Err(format!("there is no column `{wanted}`; {}", suggestion(wanted, names.iter().copied()))),
            [first, second, ..] => {
                Err(format!("`{wanted}` could be the column `{}` or `{}`", names[first], names[second]))
            }
        }
    }

    /// The positions of all that are the same as this one when folded.
    pub(crate) fn alike(&self, name: &str) -> &[usize] {
        self.by_fold.get(&fold(name)).map_or(&[], Vec::as_slice)
    }
}

/// The end of a message about a wrong name: a valid one that is close to it, or else the first of all that are valid.
pub fn suggestion<'a>(wrong: &str, valid: impl IntoIterator<Item = &'a str>) -> String {
    const MOST_LISTED: usize = 30;
    let (wrong, valid) = (fold(wrong), Vec::from_iter(valid));
    let distances = valid.iter().filter_map(|name| Some((distance_if_close(&wrong, &fold(name))?, name)));
    match distances.min_by_key(|(distance, _)| *distance) {
        Some((_, nearest)) => format!("did you mean `{nearest}`?"),
        None if valid.is_empty() => "there are none".to_owned(),
        None if valid.len() <= MOST_LISTED => format!("expected one of `{}`", valid.join("`, `")),
        None => {
            format!("expected one of `{}`, or {} others", valid[..MOST_LISTED].join("`, `"), valid.len() - MOST_LISTED)
        }
    }
}

/// A name is close if it has a slip of the hand or two, or lacks no more than a short prefix or suffix.
fn distance_if_close(wrong: &str, name: &str) -> Option<usize> {
    let [letters, own] = [wrong, name].map(|text| text.chars().count());
    let is_shortened = name.contains(wrong) && letters >= 4 && 2 * letters >= own;
    let distance = (is_shortened || letters.abs_diff(own) <= 2).then(|| strsim::osa_distance(wrong, name))?;
    (is_shortened || distance <= (letters / 3).min(2)).then_some(distance)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_close_name_is_suggested() {
        let valid = ["devices", "repetitions", "result", "o_orderkey", "kind"];
        for (wrong, meant) in [("Devics", "devices"), ("knid", "kind"), ("orderkey", "o_orderkey")] {
            assert_eq!(suggestion(wrong, valid), format!("did you mean `{meant}`?"));
        }
        for wrong in ["delimiter", "report", "rows", "key", ""] {
            assert!(suggestion(wrong, valid).starts_with("expected one of `devices`, "), "{wrong}");
        }
        let many = Vec::from_iter((0..100).map(|number| format!("column{number}")));
        assert!(suggestion("price", many.iter().map(String::as_str)).ends_with("`column29`, or 70 others"));
    }
}
