//! Reads a Python pickle as inert data. A call is recorded, never made.
//!
//! A pickle can be larger than the memory. Long strings, which hold the arrays, stay in the file; a dict of lists is
//! handed over entry by entry; and an object that nothing refers back to is forgotten after a while.

mod memo;
mod value;

use std::{
    io::{BufRead, BufReader, Read},
    sync::Arc,
};

use anyhow::{Context, Result, bail, ensure};
use memo::Memo;
use value::Text;
pub use value::{Kind, Value};

use super::extent::{Extent, Stored};

const DAMAGED: &str = "has a pickle that is cut short or damaged";
/// Names and keys are shorter than this.
const TEXT_LIMIT: u64 = 512;
/// For the stack, and for one list or dict.
const ITEM_LIMIT: usize = 1 << 22;

pub enum Parsed {
    /// A finished entry of a root dict whose values are lists. The root will not have it.
    Entry([Value; 2]),
    Root(Value),
}

pub struct Parser {
    input: BufReader<Stored>,
    /// From the start of the extent.
    pub position: u64,
    length: u64,
    /// Each value, and its slot in the memo.
    stack: Vec<(Value, Option<usize>)>,
    marks: Vec<usize>,
    memo: Memo,
    is_expected: fn(&str) -> bool,
}

impl Parser {
    /// It refuses a pickle that names any global for which `is_expected` is false.
    pub fn new(extent: &Extent, is_expected: fn(&str) -> bool) -> Result<Self> {
        let (length, (stack, marks, memo)) = (extent.size(), Default::default());
        let input = BufReader::with_capacity(1 << 16, extent.part(0, length)?.stored());
        Ok(Self { input, position: 0, length, stack, marks, memo, is_expected })
    }

    /// From now on, keeps an object only if it is referred back to soon.
    pub fn start_forgetting(&mut self) {
        self.memo.start_forgetting();
    }

    /// Reads on to the next entry, or to the end of this pickle. Another may follow it.
    ///
    /// The comments give the opcodes' names in Python's `pickletools`.
    pub fn next(&mut self) -> Result<Parsed> {
        loop {
            let opcode = self.unsigned(1)? as u8;
            if opcode == b'.' {
                // STOP
                self.memo = Memo::default();
                return self.pop().map(Parsed::Root);
            }
            if !self.rearrange(opcode)? {
                let value = self.construct(opcode)?;
                self.stack.push((value, None));
            }
            ensure!(self.stack.len().max(self.marks.len()) <= ITEM_LIMIT, DAMAGED);
            if opcode == b']'
                && let Some(entry) = self.finished_entry()
            {
                return Ok(Parsed::Entry(entry));
            }
        }
    }

    /// The root dict's first key and value, once a later key is followed by the start of a list.
    fn finished_entry(&mut self) -> Option<[Value; 2]> {
        let ([(root, _), _, _, _, _, ..], [1]) = (&self.stack[..], &self.marks[..]) else { return None };
        let is_list = matches!(self.stack[2].0, Value::Forgotten) || self.stack[2].0.parts(Kind::List).is_some();
        root.entries().filter(|_| is_list && !self.stack.len().is_multiple_of(2))?;
        let mut entry = self.stack.drain(1..3).map(|(value, _)| value);
        Some([entry.next()?, entry.next()?])
    }

    /// Handles the opcodes that make no new object; false for the others.
    fn rearrange(&mut self, opcode: u8) -> Result<bool> {
        match opcode {
            0x80 => drop(self.unsigned(1)?),           // PROTO
            0x95 => drop(self.unsigned(8)?),           // FRAME
            b'(' => self.marks.push(self.stack.len()), // MARK
            b'q' | b'r' | 0x94 => {
                // BINPUT, LONG_BINPUT, MEMOIZE
                let slot =
                    if opcode == 0x94 { self.memo.slots } else { self.unsigned(if opcode == b'q' { 1 } else { 4 })? };
                let (value, own_slot) = self.stack.last_mut().context(DAMAGED)?;
                *own_slot = Some(slot);
                self.memo.put(slot, value.clone())?;
            }
            b'h' | b'j' => {
                // BINGET, LONG_BINGET
                let slot = self.unsigned(if opcode == b'h' { 1 } else { 4 })?;
                self.stack.push((self.memo.get(slot)?, None));
            }
            b'a' => self.pop_last(1).and_then(|item| self.extend_top(Kind::List, item))?, // APPEND
            b'e' => self.pop_marked().and_then(|items| self.extend_top(Kind::List, items))?, // APPENDS
            b's' => self.pop_last(2).and_then(|entry| self.extend_top(Kind::Dict, entry))?, // SETITEM
            b'u' => self.pop_marked().and_then(|entries| self.extend_top(Kind::Dict, entries))?, // SETITEMS
            b'b' => {
                // BUILD. An OrderedDict's attributes are of no use.
                let state = self.pop_last(1)?;
                if self.stack.last().is_some_and(|(top, _)| top.entries().is_none()) {
                    self.extend_top(Kind::Call, state)?;
                }
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Changes the object on top of the stack, and in the memo.
    fn extend_top(&mut self, kind: Kind, parts: Vec<Value>) -> Result<()> {
        let (top, slot) = self.stack.last_mut().context(DAMAGED)?;
        ensure!(top.parts(kind).is_some() && (kind != Kind::Dict || parts.len().is_multiple_of(2)), DAMAGED);
        let mut remembered = slot.and_then(|slot| self.memo.place(slot));
        remembered.iter_mut().for_each(|value| **value = Value::Other);
        top.extend(parts)?;
        remembered.iter_mut().for_each(|value| **value = top.clone());
        Ok(())
    }

    fn construct(&mut self, opcode: u8) -> Result<Value> {
        Ok(match opcode {
            b'N' => Value::Other,                                                                // NONE
            0x88 | 0x89 => Value::Bool(opcode == 0x88),                                          // NEWTRUE, NEWFALSE
            b'G' => self.skip(8).map(|()| Value::Other)?,                                        // BINFLOAT
            b'K' => Value::Int(self.unsigned(1)? as i64),                                        // BININT1
            b'M' => Value::Int(self.unsigned(2)? as i64),                                        // BININT2
            b'J' => self.signed(4)?,                                                             // BININT
            0x8a => self.unsigned(1).and_then(|width| self.signed(width))?,                      // LONG1
            0x8c | b'C' | b'U' => self.text(1)?, // SHORT_BINUNICODE, SHORT_BINBYTES, SHORT_BINSTRING
            b'X' | b'B' | b'T' => self.text(4)?, // BINUNICODE, BINBYTES, BINSTRING
            0x8d | 0x8e | 0x96 => self.text(8)?, // BINUNICODE8, BINBYTES8, BYTEARRAY8
            b')' => Value::new(Kind::Tuple, Vec::new())?, // EMPTY_TUPLE
            b']' => Value::new(Kind::List, Vec::new())?, // EMPTY_LIST
            b'}' => Value::new(Kind::Dict, Vec::new())?, // EMPTY_DICT
            0x85..=0x87 => Value::new(Kind::Tuple, self.pop_last(usize::from(opcode - 0x84))?)?, // TUPLE1 to TUPLE3
            b't' => Value::new(Kind::Tuple, self.pop_marked()?)?, // TUPLE
            b'Q' => Value::new(Kind::Persistent, self.pop_last(1)?)?, // BINPERSID
            b'c' => {
                // GLOBAL
                let (module, name) = (self.line()?, self.line()?);
                self.global(&module, &name)?
            }
            0x93 => {
                // STACK_GLOBAL
                let (name, module) = (self.pop()?, self.pop()?);
                self.global(module.text().context(DAMAGED)?, name.text().context(DAMAGED)?)?
            }
            b'R' => {
                // REDUCE
                let call = self.pop_last(2)?;
                let is_dict = call[0].global().is_some_and(|callee| callee.starts_with("collections."));
                if is_dict { Value::new(Kind::Dict, Vec::new())? } else { Value::new(Kind::Call, call)? }
            }
            _ => bail!("is not a pickle of arrays in protocol 2 to 5 (it has the opcode {opcode:#04x})"),
        })
    }

    fn global(&self, module: &str, name: &str) -> Result<Value> {
        let global = format!("{module}.{name}");
        ensure!(
            (self.is_expected)(&global),
            "holds a Python object ({global:?}) and was not loaded; save the features as a plain tensor or array"
        );
        Ok(Value::Global(global.into()))
    }

    fn read(&mut self, bytes: &mut [u8]) -> Result<()> {
        self.position += bytes.len() as u64;
        self.input.read_exact(bytes).context(DAMAGED)
    }

    fn skip(&mut self, length: u64) -> Result<()> {
        ensure!(length <= self.length - self.position, "is cut short: it claims more bytes than it has");
        let buffered = length.min(self.input.buffer().len() as u64);
        self.input.consume(buffered as usize);
        self.input.get_mut().skip(length - buffered);
        self.position += length;
        Ok(())
    }

    fn unsigned(&mut self, width: usize) -> Result<usize> {
        let mut bytes = [0; 8];
        self.read(&mut bytes[..width])?;
        Ok(u64::from_le_bytes(bytes) as usize)
    }

    fn signed(&mut self, width: usize) -> Result<Value> {
        Ok(match width {
            0 => Value::Int(0),
            1..=8 => Value::Int(((self.unsigned(width)? as i64) << (64 - 8 * width)) >> (64 - 8 * width)),
            _ => self.skip(width as u64).map(|()| Value::Other)?,
        })
    }

    fn text(&mut self, width: usize) -> Result<Value> {
        let length = self.unsigned(width)? as u64;
        let mut text = Text { offset: self.position, length, short: None };
        if length <= TEXT_LIMIT {
            let mut bytes = vec![0; length as usize];
            self.read(&mut bytes)?;
            text.short = String::from_utf8(bytes).ok().map(String::into_boxed_str);
        } else {
            self.skip(length)?;
        }
        Ok(Value::Text(Arc::new(text)))
    }

    fn line(&mut self) -> Result<String> {
        let mut line = String::new();
        self.position += (&mut self.input).take(TEXT_LIMIT).read_line(&mut line).context(DAMAGED)? as u64;
        ensure!(line.pop() == Some('\n'), DAMAGED);
        Ok(line)
    }

    fn pop(&mut self) -> Result<Value> {
        Ok(self.stack.pop().context(DAMAGED)?.0)
    }

    fn pop_last(&mut self, count: usize) -> Result<Vec<Value>> {
        let first = self.stack.len().checked_sub(count).context(DAMAGED)?;
        Ok(self.stack.drain(first..).map(|(value, _)| value).collect())
    }

    fn pop_marked(&mut self) -> Result<Vec<Value>> {
        let mark = self.marks.pop().context(DAMAGED)?;
        self.pop_last(self.stack.len().checked_sub(mark).context(DAMAGED)?)
    }
}

#[cfg(test)]
mod tests {
    use milbench_core::random::Key;
    use rand::RngExt;

    use super::*;

    fn extent(bytes: &[u8]) -> Extent {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        Extent::open(file.path()).unwrap()
    }

    fn root(bytes: &[u8]) -> Result<Value> {
        match Parser::new(&extent(bytes), |_| false)?.next()? {
            Parsed::Root(root) => Ok(root),
            Parsed::Entry(_) => bail!("an entry"),
        }
    }

    #[test]
    fn a_call_of_anything_unexpected_is_refused_by_name() {
        let error = root(b"\x80\x02cos\nsystem\nX\x02\0\0\0ls\x85R.").unwrap_err();
        assert!(error.to_string().contains("os.system"), "{error}");
    }

    #[test]
    fn deep_nesting_and_false_lengths_are_refused() {
        let refusal = |bytes: &[u8]| root(bytes).unwrap_err().to_string();
        assert!(refusal(&[b"N".as_slice(), &vec![0x85; 1_000_000], b"."].concat()).contains("nested"));
        assert!(refusal(b"\x8e\xff\xff\xff\xff\xff\xff\xff\x7f.").contains("claims more bytes"));
    }

    #[test]
    fn integers_keep_their_sign_and_width() {
        let size = |bytes: &[u8]| root(bytes).unwrap().size();
        assert_eq!(size(b"M\xff\xff."), Some(65_535));
        assert_eq!(size(b"J\xff\xff\xff\xff."), None);
        assert_eq!(size(b"\x8a\x05\0\0\0\0\x01."), Some(1 << 32));
    }

    #[test]
    fn what_was_referred_to_outlives_the_recent_objects() {
        let filler = b"K\x00\x94a".repeat(memo::RECENT + 1);
        let bytes = [b"(K\x07\x94K\x08\x94h\x00]".as_slice(), &filler, b"h\x00h\x01t."].concat();
        let mut parser = Parser::new(&extent(&bytes), |_| false).unwrap();
        parser.start_forgetting();
        let Ok(Parsed::Root(root)) = parser.next() else { panic!() };
        let sizes: Vec<_> = root.items().unwrap().iter().map(Value::size).collect();
        assert_eq!(sizes, [Some(7), Some(8), Some(7), None, Some(7), None]);
    }

    #[test]
    fn a_dict_of_lists_comes_entry_by_entry() {
        let mut parser = Parser::new(&extent(b"}(\x8c\x01a]K\x01a\x8c\x01b]K\x02au."), |_| false).unwrap();
        assert!(matches!(parser.next(), Ok(Parsed::Entry([key, _])) if key.text() == Some("a")));
        assert!(matches!(parser.next(), Ok(Parsed::Root(root)) if root.entries().unwrap()[0][0].text() == Some("b")));
    }

    #[test]
    fn random_opcodes_end_in_a_pickle_or_an_error() {
        let alphabet = b"\x80\x95(bqr\x94hjaseuN\x88GKMJ\x8aX\x8cCB\x96)]\x85\x86\x87t}Qc\x93R.\n\0\x01\x02";
        let mut rng = Key::new(0).rng();
        let all = extent(&Vec::from_iter((0..24 * 100_000).map(|_| alphabet[rng.random_range(..alphabet.len())])));
        let parsed =
            (0..100_000).filter(|at| Parser::new(&all.part(24 * at, 24).unwrap(), |_| true).unwrap().next().is_ok());
        assert!(parsed.count() > 100, "the inputs should get past the first opcode");
    }
}
