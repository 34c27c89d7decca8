//! Reads a Python pickle as inert data. A call is recorded, never made.
//!
//! Objects live in one list and refer to each other by index, so neither deep nesting nor
//! repeated references can take more stack or memory than the pickle's own length suggests.

use std::{collections::HashMap, ops::Index};

use anyhow::{Context, Result, bail, ensure};

const DAMAGED: &str = "has a damaged pickle";

pub type Id = usize;

#[derive(Debug)]
pub enum Object {
    Int(i64),
    Text(String),
    /// A tuple or a list.
    Items(Vec<Id>),
    Dict(Vec<(Id, Id)>),
    /// `module.name`.
    Global(String),
    Call {
        callee: Id,
        arguments: Id,
    },
    /// A reference to something outside the pickle.
    Persistent(Id),
    /// None, a truth value or a float, which no reader needs.
    Other,
}

pub struct Pickle {
    objects: Vec<Object>,
    pub root: Id,
}

impl Index<Id> for Pickle {
    type Output = Object;

    fn index(&self, id: Id) -> &Object {
        &self.objects[id]
    }
}

impl Pickle {
    /// Refuses a pickle that names any global for which `is_expected` is false.
    pub fn parse(bytes: &[u8], is_expected: fn(&str) -> bool) -> Result<Self> {
        let pickle = Self { objects: Vec::new(), root: 0 };
        Parser { rest: bytes, pickle, stack: Vec::new(), marks: Vec::new(), memo: HashMap::new(), is_expected }.run()
    }

    pub fn text(&self, id: Id) -> Option<&str> {
        if let Object::Text(text) = &self[id] { Some(text) } else { None }
    }

    pub fn size(&self, id: Id) -> Option<u64> {
        if let Object::Int(number) = self[id] { number.try_into().ok() } else { None }
    }

    pub fn items(&self, id: Id) -> Option<&[Id]> {
        if let Object::Items(items) = &self[id] { Some(items) } else { None }
    }

    /// The arguments, if the object is a call of `function`.
    pub fn call(&self, id: Id, function: &str) -> Option<&[Id]> {
        let Object::Call { callee, arguments } = self[id] else { return None };
        self.items(arguments).filter(|_| self.is_global(callee, function))
    }

    fn is_global(&self, id: Id, wanted: &str) -> bool {
        matches!(&self[id], Object::Global(name) if name == wanted)
    }
}

struct Parser<'a> {
    rest: &'a [u8],
    pickle: Pickle,
    stack: Vec<Id>,
    marks: Vec<usize>,
    memo: HashMap<usize, Id>,
    is_expected: fn(&str) -> bool,
}

impl<'a> Parser<'a> {
    /// The comments give the opcodes' names in Python's `pickletools`.
    fn run(mut self) -> Result<Pickle> {
        loop {
            let opcode = self.take(1)?[0];
            if opcode == b'.' {
                return Ok(Pickle { root: self.pop()?, ..self.pickle }); // STOP
            }
            if !self.rearrange(opcode)? {
                let object = self.construct(opcode)?;
                self.stack.push(self.pickle.objects.len());
                self.pickle.objects.push(object);
            }
        }
    }

    /// Handles the opcodes that make no new object; false for the others.
    fn rearrange(&mut self, opcode: u8) -> Result<bool> {
        match opcode {
            0x80 => drop(self.take(1)?),               // PROTO
            0x95 => drop(self.take(8)?),               // FRAME
            b'(' => self.marks.push(self.stack.len()), // MARK
            b'b' => drop(self.pop()?),                 // BUILD: attributes, which no reader needs
            b'q' | b'r' | 0x94 => {
                // BINPUT, LONG_BINPUT, MEMOIZE
                let slot =
                    if opcode == 0x94 { self.memo.len() } else { self.unsigned(if opcode == b'q' { 1 } else { 4 })? };
                self.memo.insert(slot, *self.stack.last().context(DAMAGED)?);
            }
            b'h' | b'j' => {
                // BINGET, LONG_BINGET
                let slot = self.unsigned(if opcode == b'h' { 1 } else { 4 })?;
                self.stack.push(*self.memo.get(&slot).context(DAMAGED)?);
            }
            b'a' | b's' | b'e' | b'u' => {
                // APPEND, SETITEM, APPENDS, SETITEMS
                let added = match opcode {
                    b'a' => self.pop_last(1)?,
                    b's' => self.pop_last(2)?,
                    _ => self.pop_marked()?,
                };
                match &mut self.pickle.objects[*self.stack.last().context(DAMAGED)?] {
                    Object::Items(items) => items.extend(added),
                    Object::Dict(entries) => {
                        entries.extend(added.as_chunks().0.iter().map(|&[key, value]| (key, value)))
                    }
                    _ => bail!(DAMAGED),
                }
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn construct(&mut self, opcode: u8) -> Result<Object> {
        Ok(match opcode {
            b'N' | 0x88 | 0x89 => Object::Other,           // NONE, NEWTRUE, NEWFALSE
            b'G' => self.take(8).map(|_| Object::Other)?,  // BINFLOAT
            b'K' => Object::Int(self.unsigned(1)? as i64), // BININT1
            b'M' => Object::Int(self.unsigned(2)? as i64), // BININT2
            b'J' => self.signed(4)?,                       // BININT
            0x8a => self.unsigned(1).and_then(|width| self.signed(width))?, // LONG1
            b'X' => self.text(4)?,                         // BINUNICODE
            0x8c => self.text(1)?,                         // SHORT_BINUNICODE
            b')' | b']' => Object::Items(Vec::new()),      // EMPTY_TUPLE, EMPTY_LIST
            0x85..=0x87 => Object::Items(self.pop_last(usize::from(opcode - 0x84))?), // TUPLE1 to TUPLE3
            b't' => Object::Items(self.pop_marked()?),     // TUPLE
            b'}' => Object::Dict(Vec::new()),              // EMPTY_DICT
            b'Q' => Object::Persistent(self.pop()?),       // BINPERSID
            b'c' => {
                // GLOBAL
                let (module, name) = (self.line()?, self.line()?);
                self.global(module, name)?
            }
            0x93 => {
                // STACK_GLOBAL
                let (name, module) = (self.pop()?, self.pop()?);
                self.global(self.pickle.text(module).context(DAMAGED)?, self.pickle.text(name).context(DAMAGED)?)?
            }
            b'R' => {
                // REDUCE
                let (arguments, callee) = (self.pop()?, self.pop()?);
                let is_dict = self.pickle.is_global(callee, "collections.OrderedDict");
                if is_dict { Object::Dict(Vec::new()) } else { Object::Call { callee, arguments } }
            }
            _ => bail!("holds something other than tensors (pickle opcode {opcode:#04x})"),
        })
    }

    fn global(&self, module: &str, name: &str) -> Result<Object> {
        ensure!(module.len() + name.len() <= 200, DAMAGED);
        let global = format!("{module}.{name}");
        ensure!(
            (self.is_expected)(&global),
            "holds a Python object ({global:?}) and was not loaded; save the features as a plain tensor"
        );
        Ok(Object::Global(global))
    }

    fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..length).context(DAMAGED)
    }

    fn unsigned(&mut self, width: usize) -> Result<usize> {
        Ok(self.take(width)?.iter().rev().fold(0, |number, &byte| number << 8 | usize::from(byte)))
    }

    fn signed(&mut self, width: usize) -> Result<Object> {
        let bytes = self.take(width)?;
        let sign = -i64::from(bytes.last().is_some_and(|&byte| byte >= 0x80));
        let number = bytes.iter().rev().fold(sign, |number, &byte| number << 8 | i64::from(byte));
        Ok(if width <= 8 { Object::Int(number) } else { Object::Other })
    }

    fn text(&mut self, width: usize) -> Result<Object> {
        let length = self.unsigned(width)?;
        Ok(Object::Text(String::from_utf8_lossy(self.take(length)?).into_owned()))
    }

    fn line(&mut self) -> Result<&'a str> {
        let length = self.rest.iter().position(|&byte| byte == b'\n').context(DAMAGED)?;
        str::from_utf8(&self.take(length + 1)?[..length]).context(DAMAGED)
    }

    fn pop(&mut self) -> Result<Id> {
        self.stack.pop().context(DAMAGED)
    }

    fn pop_last(&mut self, count: usize) -> Result<Vec<Id>> {
        Ok(self.stack.split_off(self.stack.len().checked_sub(count).context(DAMAGED)?))
    }

    fn pop_marked(&mut self) -> Result<Vec<Id>> {
        let mark = self.marks.pop().context(DAMAGED)?;
        self.pop_last(self.stack.len().checked_sub(mark).context(DAMAGED)?)
    }
}

#[cfg(test)]
mod tests {
    use milbench_core::random::Key;
    use rand::RngExt;

    use super::*;

    #[test]
    fn a_call_of_anything_unexpected_is_refused_by_name() {
        let error = Pickle::parse(b"\x80\x02cos\nsystem\nX\x02\0\0\0ls\x85R.", |_| false).err().unwrap();
        assert!(error.to_string().contains("os.system"), "{error}");
    }

    #[test]
    fn a_million_nested_tuples_need_no_stack() {
        let bytes = [b"N".as_slice(), &vec![0x85; 1_000_000], b"."].concat();
        let pickle = Pickle::parse(&bytes, |_| false).unwrap();
        assert_eq!(pickle.items(pickle.root).map(<[Id]>::len), Some(1));
    }

    #[test]
    fn integers_keep_their_sign_and_width() {
        let size = |bytes: &[u8]| Pickle::parse(bytes, |_| false).map(|pickle| pickle.size(pickle.root)).unwrap();
        assert_eq!(size(b"M\xff\xff."), Some(65_535));
        assert_eq!(size(b"J\xff\xff\xff\xff."), None);
        assert_eq!(size(b"\x8a\x05\0\0\0\0\x01."), Some(1 << 32));
    }

    #[test]
    fn random_opcodes_end_in_a_pickle_or_an_error() {
        let alphabet = b"\x80\x95(bqr\x94hjaseuN\x88GKMJ\x8aX\x8c)]\x85\x86\x87t}Qc\x93R.\n\0\x01\x02";
        let mut rng = Key::new(0).rng();
        let parsed = (0..100_000).filter(|_| {
            let bytes: Vec<u8> = (0..24).map(|_| alphabet[rng.random_range(..alphabet.len())]).collect();
            Pickle::parse(&bytes, |_| true).is_ok_and(|pickle| pickle.root < pickle.objects.len())
        });
        assert!(parsed.count() > 100, "the inputs should get past the first opcode");
    }
}
