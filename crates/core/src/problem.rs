//! Faults in the user's input. They are found before anything trains and end the program with status 2.

use std::{fmt, fs, path::Path};

/// One fault: where it is and what is wrong, then what to do about it.
#[derive(Debug, Clone, PartialEq)]
pub struct Problem {
    pub message: String,
    /// The slides or rows that it concerns.
    pub items: Vec<String>,
    pub hint: Option<String>,
}

/// A finding that stops nothing, but that a reader of the results should know.
pub type Note = Problem;

impl Problem {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), items: Vec::new(), hint: None }
    }

    pub fn in_file(path: &Path, message: impl fmt::Display) -> Self {
        Self::new(format!("{}: {message}", path.display()))
    }

    pub fn listing(self, items: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { items: items.into_iter().map(Into::into).collect(), ..self }
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    /// With a heading and its hint, as a terminal shows it. `whole` cuts no list short.
    pub fn render(&self, heading: &str, whole: bool) -> String {
        let finding = if whole { format!("{self:#}") } else { self.to_string() };
        let hint = self.hint.as_ref().map(|hint| format!("  hint: {}\n", plain(hint))).unwrap_or_default();
        format!("{heading}: {}\n{hint}", plain(&finding))
    }
}

/// Without the hint. `{:#}` lists every item.
impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.items[..] {
            [] => f.write_str(&self.message),
            items => write!(f, "{}: {}", self.message, if f.alternate() { items.join(", ") } else { list(items) }),
        }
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

    /// Keeps the faults of a step that failed, so that the other steps can go on.
    pub fn collect<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|problems| self.0.extend(problems.0)).ok()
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

/// `{:#}` leaves nothing out.
impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let shown = if f.alternate() { self.0.len() } else { 30 };
        for problem in self.0.iter().take(shown) {
            f.write_str(&problem.render("error", f.alternate()))?;
        }
        if self.0.len() > shown {
            writeln!(f, "error: and {} more, which `milbench check --all` lists", self.0.len() - shown)?;
        }
        Ok(())
    }
}

impl std::error::Error for Problems {}

/// Reads a file of at most `limit_mb` megabytes.
pub fn read_bytes(path: &Path, limit_mb: u64) -> Result<Vec<u8>> {
    let unreadable = |error: std::io::Error| Problem::in_file(path, format!("cannot be read: {error}"));
    if fs::metadata(path).map_err(unreadable)?.len() > limit_mb << 20 {
        return Err(Problem::in_file(path, format!("is larger than the limit of {limit_mb} MB")).into());
    }
    Ok(fs::read(path).map_err(unreadable)?)
}

/// The text of the file at `path`: UTF-8, or UTF-16 with a byte-order mark.
pub fn decode(path: &Path, bytes: &[u8]) -> Result<String> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) => Ok(text.into_owned()),
        _ => {
            Err(Problem::in_file(path, "is not UTF-8 text").hint("save it again as text in the UTF-8 encoding").into())
        }
    }
}

/// On one line, and with nothing that a terminal would act on.
pub fn plain(text: &str) -> String {
    text.replace(char::is_control, " ")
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
    const WIDTH: usize = 300;
    let mut width = 0;
    let fitting = names.iter().map(AsRef::as_ref).take(SHOWN).take_while(|name| {
        let has_room = width < WIDTH;
        width += name.len();
        has_room
    });
    let shown: Vec<&str> = fitting.collect();
    match names.len() - shown.len() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// "1 slide", "2 slides".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
