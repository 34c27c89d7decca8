//! Faults in the user's input. They are found before anything trains and end the program with status 2.

use std::{fmt, fs, path::Path};

/// One fault: where it is and what is wrong, then what to do about it.
#[derive(Debug, Clone, PartialEq)]
pub struct Problem {
    pub message: String,
    pub hint: Option<String>,
}

impl Problem {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), hint: None }
    }

    pub fn in_file(path: &Path, message: impl fmt::Display) -> Self {
        Self::new(format!("{}: {message}", path.display()))
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }
}

/// Every fault found in one pass over the input.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Problems(pub Vec<Problem>);

pub type Result<T> = std::result::Result<T, Problems>;

impl Problems {
    pub fn push(&mut self, problem: Problem) {
        self.0.push(problem);
    }

    /// `value` if nothing was found.
    pub fn or<T>(self, value: T) -> Result<T> {
        if self.0.is_empty() { Ok(value) } else { Err(self) }
    }
}

impl From<Problem> for Problems {
    fn from(problem: Problem) -> Self {
        Self(vec![problem])
    }
}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        const SHOWN: usize = 30;
        for problem in self.0.iter().take(SHOWN) {
            writeln!(f, "error: {}", problem.message)?;
            if let Some(hint) = &problem.hint {
                writeln!(f, "  hint: {hint}")?;
            }
        }
        if self.0.len() > SHOWN {
            writeln!(f, "error: and {} more", self.0.len() - SHOWN)?;
        }
        Ok(())
    }
}

impl std::error::Error for Problems {}

/// Reads a text file of at most `limit_mb` megabytes: UTF-8, or UTF-16 with a byte-order mark.
pub fn read_text(path: &Path, limit_mb: u64) -> Result<String> {
    let unreadable = |error: std::io::Error| Problem::in_file(path, format!("cannot be read: {error}"));
    if fs::metadata(path).map_err(unreadable)?.len() > limit_mb << 20 {
        return Err(Problem::in_file(path, format!("is larger than the limit of {limit_mb} MB")).into());
    }
    let bytes = fs::read(path).map_err(unreadable)?;
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        _ => {
            Err(Problem::in_file(path, "is not UTF-8 text").hint("save it again as text in the UTF-8 encoding").into())
        }
    }
}

/// "did you mean `x`?" for the name nearest to `word`, followed by all the names.
pub fn suggest<S: AsRef<str>>(word: &str, names: &[S]) -> String {
    let word = word.to_lowercase();
    let likeness = |name: &&S| strsim::jaro_winkler(&word, &name.as_ref().to_lowercase());
    match names.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(nearest) => format!("did you mean `{}`? The choices are {}", nearest.as_ref(), list(names)),
        None => "none is accepted here".into(),
    }
}

/// The first names of a possibly long list, and how many more there are.
pub fn list<S: AsRef<str>>(names: &[S]) -> String {
    const SHOWN: usize = 16;
    let shown = names.iter().take(SHOWN).map(AsRef::as_ref).collect::<Vec<_>>().join(", ");
    match names.len().saturating_sub(SHOWN) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// "1 slide", "2 slides".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
