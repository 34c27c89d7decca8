//! Where in a file its table starts, and whether the first row is a header.

use std::cmp::Reverse;

use super::grid::{Grid, Line};
use crate::values::{header_key, value_key};

/// How many rows of titles or comments may stand above the header.
const HEADER_SEARCH_ROWS: usize = 20;
/// How far down to look for a known slide, in a table with no known header.
const SLIDE_SEARCH_ROWS: usize = 100_000;

/// How to tell a table's header and its rows.
#[derive(Clone, Copy)]
pub struct Clues<'a> {
    pub headers: &'a [&'a str],
    pub is_slide: &'a dyn Fn(&str) -> bool,
}

pub struct Start {
    pub grid: usize,
    /// The lines above the table.
    pub above: usize,
    pub has_header: bool,
}

impl Clues<'_> {
    pub fn start(&self, grids: &[Grid]) -> Option<Start> {
        self.by_header(grids).or_else(|| self.by_slides(grids))
    }

    /// The first of the rows with the most known headers. A word that recurs in its column, as the label `case` does,
    /// is no header, and neither is a row that names a slide.
    fn by_header(&self, grids: &[Grid]) -> Option<Start> {
        let keys: Vec<String> = self.headers.iter().map(|name| header_key(name)).collect();
        let candidates = grids.iter().enumerate().flat_map(|(index, grid)| {
            let lines: Vec<Vec<String>> = grid.lines().take(10 * HEADER_SEARCH_ROWS).map(|(_, cells)| cells).collect();
            let known = |cells: &Vec<String>| {
                let recurs = |column| {
                    lines
                        .iter()
                        .any(|other| other != cells && other.len() == cells.len() && other[column] == cells[column])
                };
                (0..cells.len()).filter(|&column| keys.contains(&header_key(&cells[column])) && !recurs(column)).count()
            };
            let top = lines.iter().take(HEADER_SEARCH_ROWS).take_while(|cells| !self.is_row_of_words(cells));
            Vec::from_iter(
                top.enumerate().map(|(above, cells)| (known(cells), cells.len() > 1, Reverse((index, above)))),
            )
        });
        let (_, _, Reverse((grid, above))) = candidates.filter(|&(known, ..)| known > 0).max()?;
        Some(Start { grid, above, has_header: true })
    }

    /// A number in a title or a header is no sign of a slide, even where slides are numbered.
    fn is_row_of_words(&self, cells: &[String]) -> bool {
        cells.iter().any(|cell| cell.parse::<f64>().is_err() && (self.is_slide)(cell))
    }

    /// The rows as wide as the first one that names a slide. The first of them may be a header of unknown names.
    fn by_slides(&self, grids: &[Grid]) -> Option<Start> {
        let names_slide = |cells: &[String]| cells.iter().any(|cell| (self.is_slide)(cell));
        let candidates = grids.iter().enumerate().filter_map(|(index, grid)| {
            let lines = grid.lines().take(SLIDE_SEARCH_ROWS).enumerate();
            let (row, (_, cells)) = lines.into_iter().find(|(_, (_, cells))| names_slide(cells))?;
            Some((cells.len(), Reverse((index, row))))
        });
        let (width, Reverse((grid, row))) = candidates.max()?;
        let lines: Vec<Line> = grids[grid].lines().take(SLIDE_SEARCH_ROWS).collect();
        let filled = |cells: &[String]| cells.iter().filter(|cell| !cell.is_empty()).count();
        let is_title =
            |(_, cells): &Line| cells.len() < width.min(2) || filled(cells) < 2 && width > 1 && !cells[0].is_empty();
        let above = lines[..row].iter().take(HEADER_SEARCH_ROWS).rposition(is_title).map_or(0, |title| title + 1);

        let ((_, first), rest) = lines[above..].split_first()?;
        let recurs = |(column, cell): (usize, &String)| {
            rest.iter().any(|(_, cells)| cells.get(column).is_some_and(|below| value_key(below) == value_key(cell)))
        };
        let counts_up = first.iter().enumerate().all(|(index, cell)| *cell == index.to_string());
        let has_header = above < row && (counts_up || width > 1 && !first.iter().enumerate().any(recurs));
        Some(Start { grid, above, has_header })
    }
}
