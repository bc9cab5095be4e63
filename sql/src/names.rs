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

/// The end of a message about a wrong name: the nearest valid one, or else all of them.
pub fn suggestion<'a>(wrong: &str, valid: impl IntoIterator<Item = &'a str>) -> String {
    const SIMILAR: f64 = 0.7;
    const MOST_LISTED: usize = 30;
    let valid = Vec::from_iter(valid);
    let similarity = |name: &str| strsim::jaro_winkler(&wrong.to_lowercase(), &name.to_lowercase());
    match valid.iter().max_by(|a, b| similarity(a).total_cmp(&similarity(b))) {
        Some(nearest) if similarity(nearest) >= SIMILAR || valid.len() > MOST_LISTED => {
            format!("did you mean `{nearest}`?")
        }
        Some(_) => format!("expected one of `{}`", valid.join("`, `")),
        None => "there are none".to_owned(),
    }
}
