//! `table.tex`: booktabs tables that compile alone, or inside a document by `\input`.

use milbench_core::problem::plain;
use unicode_normalization::UnicodeNormalization;

use crate::grid::{Grid, Line, Section};

/// A float cannot break across pages, so further lines get another, and longer notes follow as text.
const LINES_PER_TABLE: usize = 24;
const NOTES_IN_A_TABLE: usize = 2000;

const OPENING: &str = r"% Compile this file with pdflatex, or \input it in a document that uses booktabs and, to shrink wide tables, graphicx.
\expandafter\ifx\csname @nodocument\endcsname\relax
  \def\milbenchend{}
\else
  \documentclass{article}
  \usepackage[landscape,margin=15mm]{geometry}
  \usepackage{booktabs,graphicx}
  \pagestyle{empty}
  \def\milbenchend{\end{document}}
  \begin{document}
\fi
\ifdefined\milbenchbox\else\newsavebox\milbenchbox\fi
";

const FITTED: &str = r"\ifdim\wd\milbenchbox>\linewidth\ifdefined\resizebox
  \sbox\milbenchbox{\resizebox{\linewidth}{!}{\usebox\milbenchbox}}\fi\fi
\usebox\milbenchbox
";

/// The `warnings` stand in every caption, since each table may be pasted on its own.
pub fn render(sections: &[Section], warnings: &[String]) -> String {
    let mut text = String::from(OPENING);
    for Section { title, grid, notes } in sections {
        let pages = grid.lines.len().div_ceil(LINES_PER_TABLE);
        let notes = Vec::from_iter(notes.iter().map(|note| escape(note))).join("\n");
        let notes_fit = notes.len() <= NOTES_IN_A_TABLE;
        for (page, lines) in grid.lines.chunks(LINES_PER_TABLE).enumerate() {
            let caption = format!("{title}{}. {}", if page > 0 { ", continued" } else { "" }, warnings.join(" "));
            text += &format!(
                "\n\\begin{{table}}[!htbp]\n\\centering\n\\caption{{{}}}\n\\smallskip\n",
                escape(caption.trim())
            );
            text += &format!("\\sbox\\milbenchbox{{%\n{}}}\n{FITTED}", tabular(grid, lines));
            if page + 1 == pages && notes_fit {
                text += &format!("\\par\\smallskip\n\\parbox{{\\linewidth}}{{\\footnotesize\\raggedright\n{notes}}}\n");
            }
            text += if pages > 1 { "\\end{table}\n\\clearpage\n" } else { "\\end{table}\n" };
        }
        if !notes_fit {
            text += &format!("{{\\footnotesize\\raggedright Notes on {}.\n{notes}\\par}}\n", escape(title));
        }
    }
    text + "\n\\milbenchend\n"
}

fn tabular(Grid { groups, header, .. }: &Grid, lines: &[Line]) -> String {
    // Braces keep a leading `[` or `*` from being read as an option of the command before it.
    let row = |cells: Vec<String>| {
        format!("{{{}}}{} \\\\\n", cells[0], String::from_iter(cells[1..].iter().map(|cell| format!(" & {cell}"))))
    };
    let mut text = format!("\\begin{{tabular}}{{l{}}}\n\\toprule\n", "r".repeat(header.len() - 1));
    if !groups.is_empty() {
        let headings = groups.iter().map(|(name, span)| format!("\\multicolumn{{{span}}}{{c}}{{{}}}", escape(name)));
        text += &row([String::new()].into_iter().chain(headings).collect());
        let mut last = 1;
        for (_, span) in groups {
            text += &format!("\\cmidrule(lr){{{}-{}}}\n", last + 1, last + span);
            last += span;
        }
    }
    text += &(row(header.iter().map(|name| escape(name)).collect()) + "\\midrule\n");
    for Line { is_ruled, cells } in lines {
        text += if *is_ruled { "\\midrule\\midrule\n" } else { "" };
        let cells = cells.iter().map(|cell| (escape(&cell.text), cell.is_best));
        text += &row(cells.map(|(cell, is_best)| if is_best { format!("\\textbf{{{cell}}}") } else { cell }).collect());
    }
    text + "\\bottomrule\n\\end{tabular}"
}

const TEXT_SYMBOLS: (&str, &str) = (
    "\\~^<>|`'\"ßøØłŁæÆœŒı–—‘’“”…°§",
    "textbackslash textasciitilde textasciicircum textless textgreater textbar textasciigrave textquotesingle texttt{\"} ss o O l L ae AE oe OE i \
     textendash textemdash textquoteleft textquoteright textquotedblleft textquotedblright ldots textdegree S",
);
const MATH_SYMBOLS: (&str, &str) = (
    "±×↑↓→≤≥≈·µαβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ",
    "pm times uparrow downarrow rightarrow leq geq approx cdot mu alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu \
     xi pi rho sigma tau upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega",
);
const ACCENTS: (&str, &str) = (
    "\u{300}\u{301}\u{302}\u{303}\u{304}\u{306}\u{307}\u{308}\u{30a}\u{30b}\u{30c}\u{327}",
    "` ' ^ ~ = u . \" r H v c",
);

fn command((characters, commands): (&str, &'static str), character: char) -> Option<&'static str> {
    commands.split(' ').nth(characters.chars().position(|own| own == character)?)
}

/// ASCII that prints as `text` in any font encoding. A character that pdflatex has no glyph for shows as its code.
fn escape(text: &str) -> String {
    let (mut escaped, text) = (String::new(), plain(text));
    for (place, character) in text.char_indices() {
        let (before, after) = (text[..place].chars().next_back(), text[place..].chars().nth(1));
        let accented = match Vec::from_iter([character].into_iter().nfd())[..] {
            [letter, mark] if letter.is_ascii_alphabetic() => {
                command(ACCENTS, mark).map(|accent| format!("\\{accent}{{{letter}}}"))
            }
            _ => None,
        };
        escaped += &match character {
            '&' | '%' | '$' | '#' | '_' | '{' | '}' => format!("\\{character}"),
            '-' if after == Some('-') => "-{}".into(),
            '−' => "$-$".into(),
            '\'' if before.zip(after).is_some_and(|sides| sides.0.is_alphanumeric() && sides.1.is_alphabetic()) => {
                "'".into()
            }
            _ => command(TEXT_SYMBOLS, character)
                .map(|name| format!("{{\\{name}}}"))
                .or_else(|| command(MATH_SYMBOLS, character).map(|name| format!("$\\{name}$")))
                .or(accented)
                .unwrap_or_else(|| {
                    if character.is_ascii() { character.into() } else { format!("[U+{:04X}]", character as u32) }
                }),
        };
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_symbol_has_its_command() {
        for (characters, commands) in [TEXT_SYMBOLS, MATH_SYMBOLS, ACCENTS] {
            assert_eq!(characters.chars().count(), commands.split(' ').count());
        }
        assert_eq!(escape("a_b & 5% --x é Ω §中"), r"a\_b \& 5\% -{}-x \'{e} $\Omega$ {\S}[U+4E2D]");
    }
}
