//! The objects of a pickle, as inert values.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};

use super::{DAMAGED, ITEM_LIMIT};
use crate::formats::extent::Extent;

/// Bounds the recursion with which a value is dropped.
const DEPTH_LIMIT: u8 = 32;

#[derive(Debug, Clone)]
pub enum Value {
    Int(i64),
    Bool(bool),
    /// A string of characters or of bytes.
    Text(Arc<Text>),
    /// `module.name`.
    Global(Arc<str>),
    Composite(Arc<Composite>),
    /// None, or a float.
    Other,
    /// See [`Parser::start_forgetting`].
    Forgotten,
}

#[derive(Debug)]
pub struct Text {
    pub offset: u64,
    pub length: u64,
    /// Unless it is long.
    pub short: Option<Box<str>>,
}

#[derive(Debug, Clone)]
pub struct Composite {
    kind: Kind,
    depth: u8,
    parts: Vec<Value>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Tuple,
    List,
    /// Keys and values in turn.
    Dict,
    /// The callee, its arguments and, if the object was given one, its state.
    Call,
    /// A reference to something outside the pickle.
    Persistent,
}

impl Value {
    pub fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { text.short.as_deref() } else { None }
    }

    pub fn size(&self) -> Option<u64> {
        if let Self::Int(number) = *self { number.try_into().ok() } else { None }
    }

    pub fn global(&self) -> Option<&str> {
        if let Self::Global(name) = self { Some(name) } else { None }
    }

    pub fn parts(&self, kind: Kind) -> Option<&[Self]> {
        if let Self::Composite(composite) = self { (composite.kind == kind).then_some(&composite.parts) } else { None }
    }

    /// Of a tuple or a list.
    pub fn items(&self) -> Option<&[Self]> {
        self.parts(Kind::Tuple).or(self.parts(Kind::List))
    }

    pub fn entries(&self) -> Option<&[[Self; 2]]> {
        Some(self.parts(Kind::Dict)?.as_chunks().0)
    }

    /// The function's name without its module, the arguments, and the items of the state.
    pub fn call(&self) -> Option<(&str, &[Self], &[Self])> {
        let [callee, arguments, state @ ..] = self.parts(Kind::Call)? else { return None };
        let state = state.first().and_then(Self::items).unwrap_or_default();
        Some((callee.global()?.rsplit('.').next()?, arguments.items()?, state))
    }

    /// Where a string lies, in the `pickle` that it came from.
    pub fn extent(&self, pickle: &Extent) -> Option<Extent> {
        if let Self::Text(text) = self { pickle.part(text.offset, text.length).ok() } else { None }
    }

    fn depth(&self) -> u8 {
        if let Self::Composite(composite) = self { composite.depth } else { 0 }
    }

    pub(super) fn new(kind: Kind, parts: Vec<Self>) -> Result<Self> {
        let mut value = Self::Composite(Arc::new(Composite { kind, depth: 1, parts: Vec::new() }));
        value.extend(parts)?;
        Ok(value)
    }

    pub(super) fn extend(&mut self, mut parts: Vec<Self>) -> Result<()> {
        let Self::Composite(composite) = self else { bail!(DAMAGED) };
        // Copying an object that is also held elsewhere rules out cycles. Small ones only: each copy takes time.
        ensure!(Arc::strong_count(composite) == 1 || composite.parts.len() < 64, "has a pickle that contains itself");
        let composite = Arc::make_mut(composite);
        composite.depth = parts.iter().map(|part| part.depth() + 1).fold(composite.depth, u8::max);
        ensure!(composite.depth <= DEPTH_LIMIT, "has a pickle that is nested more than {DEPTH_LIMIT} deep");
        ensure!(composite.parts.len() + parts.len() <= ITEM_LIMIT, "has a list of more than {ITEM_LIMIT} items");
        if composite.parts.is_empty() {
            composite.parts = parts
        } else {
            composite.parts.append(&mut parts)
        }
        Ok(())
    }
}
