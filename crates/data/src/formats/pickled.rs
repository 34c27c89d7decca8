//! Bags in pickles: `torch.save`'s two containers, NumPy arrays, and DTFD-MIL's lists of patches.

use std::{collections::BTreeMap, io::Read, path::Path, sync::Arc};

use anyhow::{Context, Result, bail, ensure};

use super::{
    Bag, Contents, Member, NoBag, Rows, Tiles,
    array::{Array, Element, Number, not_floats},
    arrays::{self, Values, boxed},
    extent::Extent,
    pickle::{Kind, Parsed, Parser, Value},
};

const NO_ARRAY: &str = "does not hold a plain tensor or array";
/// The first pickle in a file from before PyTorch 1.6.
const LEGACY_MAGIC: &[u8] = b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.";

/// What a file of arrays has reason to name. Even these are only recognised, never called.
fn is_expected(global: &str) -> bool {
    let in_numpy = global.strip_prefix("numpy.core.").or(global.strip_prefix("numpy._core."));
    matches!(in_numpy, Some("multiarray._reconstruct" | "multiarray.scalar" | "numeric._frombuffer"))
        || matches!(global, "numpy.ndarray" | "numpy.dtype" | "_codecs.encode")
        || matches!(global, "builtins.bytes" | "__builtin__.bytes" | "builtins.list" | "__builtin__.list")
        || matches!(global, "collections.OrderedDict" | "collections.defaultdict" | "torch.Size")
        || matches!(global, "torch._utils._rebuild_tensor_v2" | "torch._utils._rebuild_parameter")
        || global == "torch.storage._load_from_bytes"
        || storage_element(global).is_some()
}

fn storage_element(global: &str) -> Option<Element> {
    let (number, bytes) = match global.strip_prefix("torch.")?.trim_start_matches("cuda.").strip_suffix("Storage")? {
        "Half" => (Number::Float, 2),
        "Float" => (Number::Float, 4),
        "Double" => (Number::Float, 8),
        "BFloat16" => (Number::BFloat, 2),
        "Char" => (Number::Signed, 1),
        "Short" => (Number::Signed, 2),
        "Int" => (Number::Signed, 4),
        "Long" => (Number::Signed, 8),
        "Byte" | "Bool" => (Number::Unsigned, 1),
        _ => return None,
    };
    Some(Element::new(number, bytes))
}

pub fn open(path: &Path) -> Result<Contents> {
    let file = Extent::open(path)?;
    if file.starts_with(LEGACY_MAGIC) {
        let (root, source) = legacy(file)?;
        return source.contents(&root);
    }
    let source =
        if file.starts_with(b"PK") { zipped(&file)? } else { Source { pickle: file, storages: BTreeMap::new() } };
    let mut parser = Parser::new(&source.pickle, is_expected)?;
    // Lists that are no bags, such as a slide's tile names, may come before the features.
    let mut earlier = Vec::new();
    loop {
        match parser.next()? {
            Parsed::Entry(entry) if is_slide(&entry) => {
                earlier.push(entry);
                return Ok(source.stream(earlier, Some(parser)));
            }
            Parsed::Entry(entry) => earlier.push(entry),
            Parsed::Root(root) if earlier.is_empty() => return source.contents(&root),
            Parsed::Root(root) => return source.dict([&earlier, root.entries().context(NO_ARRAY)?].concat()),
        }
    }
}

fn zipped(file: &Extent) -> Result<Source> {
    let members = file.members()?;
    let folder = members.keys().find_map(|name| name.strip_suffix("data.pkl"));
    let folder = folder.context("is a zip archive, but not one from torch.save")?;
    let order = members.get(&format!("{folder}byteorder"));
    ensure!(order.is_none_or(|order| !order.starts_with(b"big")), "was saved on a big-endian machine");
    let pickle = members[&format!("{folder}data.pkl")].clone();
    pickle.read(|_| Ok(()))?;
    let prefix = format!("{folder}data/");
    let storages =
        members.iter().filter_map(|(name, data)| Some((name.strip_prefix(&prefix)?.to_owned(), data.clone())));
    Ok(Source { pickle, storages: storages.collect() })
}

/// Five pickles, of which the fourth is the object and the fifth lists its storages; then each one's length and data.
fn legacy(file: Extent) -> Result<(Value, Source)> {
    let mut parser = Parser::new(&file, is_expected)?;
    let mut next = || if let Parsed::Root(root) = parser.next()? { Ok(root) } else { bail!(NO_ARRAY) };
    let [_, _, _, root, keys] = [next()?, next()?, next()?, next()?, next()?];
    let mut elements = BTreeMap::new();
    find_storages(&root, &mut elements, &mut file.size());
    let (mut storages, mut position) = (BTreeMap::new(), parser.position);
    for key in keys.items().context(NO_ARRAY)? {
        let (&key, element) = key.text().and_then(|key| elements.get_key_value(key)).context(NO_ARRAY)?;
        let mut count = [0; 8];
        file.part(position, 8)?.stored().read_exact(&mut count)?;
        let data = file.part(position + 8, u64::from_le_bytes(count).saturating_mul(element.bytes))?;
        position += 8 + data.size();
        storages.insert(key.to_owned(), data);
    }
    Ok((root.clone(), Source { pickle: file, storages }))
}

/// Shared objects could make the walk exponential, so it takes at most `steps`.
fn find_storages<'a>(value: &'a Value, found: &mut BTreeMap<&'a str, Element>, steps: &mut u64) {
    found.extend(storage(value));
    for part in
        [Kind::Tuple, Kind::List, Kind::Dict, Kind::Call].into_iter().filter_map(|kind| value.parts(kind)).flatten()
    {
        let Some(left) = steps.checked_sub(1) else { return };
        *steps = left;
        find_storages(part, found, steps);
    }
}

/// The key and type of the storage that `value` refers to.
fn storage(value: &Value) -> Option<(&str, Element)> {
    let [_, kind, key, ..] = value.parts(Kind::Persistent)?.first()?.items()? else { return None };
    Some((key.text()?, storage_element(kind.global()?)?))
}

fn sizes(tuple: &Value) -> Option<Vec<u64>> {
    tuple.items().filter(|axes| axes.len() <= 32)?.iter().map(Value::size).collect()
}

fn field(patch: &Value, is_wanted: impl Fn(&str) -> bool) -> Option<&Value> {
    patch.entries()?.iter().take(64).find(|[key, _]| key.text().is_some_and(&is_wanted)).map(|[_, value]| value)
}

fn patch_features(patch: &Value) -> Option<&Value> {
    field(patch, arrays::is_features_key)
}

/// A name and a list of patches.
fn is_slide([_, list]: &[Value; 2]) -> bool {
    list.items().and_then(<[Value]>::first).and_then(patch_features).is_some()
}

fn name(key: &Value) -> Option<String> {
    key.text().map(str::to_owned).or_else(|| Some(key.size()?.to_string()))
}

/// Where the bytes are that a pickle's arrays refer to.
struct Source {
    pickle: Extent,
    storages: BTreeMap<String, Extent>,
}

impl Source {
    fn contents(self, root: &Value) -> Result<Contents> {
        match root.entries() {
            Some(entries) => self.dict(entries.to_vec()),
            None => self.bag(root).map(Contents::One),
        }
    }

    fn dict(self, entries: Vec<[Value; 2]>) -> Result<Contents> {
        if entries.iter().any(is_slide) {
            return Ok(self.stream(entries, None));
        }
        let has = |wanted: &str| entries.iter().any(|[key, _]| key.text() == Some(wanted));
        ensure!(
            !has("filenames") || !has("embeddings"),
            NoBag("has one vector for each slide, not bags of patches".into())
        );
        arrays::contents(entries.iter().filter_map(|[key, value]| Some((name(key)?, self.values(value)))).collect())
    }

    /// The slides that have been `parsed`, then those that `parser` has yet to reach.
    fn stream(self, parsed: Vec<[Value; 2]>, mut parser: Option<Parser>) -> Contents {
        let (source, mut parsed) = (Arc::new(self), parsed.into_iter());
        parser.iter_mut().for_each(Parser::start_forgetting);
        Contents::Many(Box::new(std::iter::from_fn(move || {
            while parsed.len() == 0 {
                let mut reading = parser.take()?;
                parsed = match reading.next() {
                    Ok(Parsed::Entry(entry)) => {
                        parser = Some(reading);
                        vec![entry]
                    }
                    Ok(Parsed::Root(root)) => root.entries().unwrap_or_default().to_vec(),
                    Err(error) => return Some(Err(error)),
                }
                .into_iter();
            }
            let ([key, patches], source) = (parsed.next()?, source.clone());
            let name = name(&key).context("has a slide whose name is not text");
            Some(name.map(|name| Member::new(name, move || source.bag(&patches))))
        })))
    }

    fn bag(&self, value: &Value) -> Result<Bag> {
        if let Some([features, second]) = value.items()
            && let (Ok(features), Ok(second)) = (self.array(features), self.array(second))
            && matches!((&features.shape[..], &second.shape[..]), ([_, 3..=u64::MAX], [_, 2]))
        {
            return arrays::one_bag(
                [("features".into(), boxed(Ok(features))), ("coords".into(), boxed(Ok(second)))].into(),
            );
        }
        let names =
            value.items().unwrap_or_default().iter().map(|patch| field(patch, |key| key == "file_name")?.text());
        let positions: Option<Vec<_>> = names.map(|name| position(name?)).collect();
        let tiles = positions.filter(|positions| !positions.is_empty()).map(Tiles::at);
        Ok(Bag { tiles, ..arrays::bag_of(self.values(value)?) })
    }

    fn values(&self, value: &Value) -> Result<Box<dyn Values>> {
        let Some(items) = value.items() else { return boxed(self.array(value)) };
        let parts = items.iter().map(|item| self.array(patch_features(item).unwrap_or(item)));
        let parts: Vec<Array> = parts.collect::<Result<_>>()?;
        let is_mixed = parts.iter().any(|part| part.shape.len() != parts[0].shape.len());
        ensure!(
            !is_mixed,
            "holds several kinds of array without names; save the features alone, or in a dict under `features`"
        );
        Ok(Box::new(Stacked::new(parts)))
    }

    fn array(&self, value: &Value) -> Result<Array> {
        ensure!(
            !matches!(value, Value::Forgotten),
            "shares its arrays with a slide far earlier in the pickle; save a copy of them"
        );
        let no_array = || NoBag(NO_ARRAY.into());
        match value.call().ok_or_else(no_array)? {
            ("_rebuild_parameter", [tensor, ..], _) => self.array(tensor),
            ("_rebuild_tensor_v2", [data, offset, shape, strides, ..], _) => {
                let (element, extent) = self.storage(data)?;
                let (shape, strides) = sizes(shape).zip(sizes(strides)).context(NO_ARRAY)?;
                ensure!(shape.len() == strides.len(), NO_ARRAY);
                let offset = offset.size().context(NO_ARRAY)?.saturating_mul(element.bytes);
                Ok(Array { element, shape, strides, offset, extent })
            }
            ("_reconstruct", _, [_, shape, dtype, Value::Bool(fortran), data]) => {
                self.ndarray(data, dtype, shape, *fortran)
            }
            ("_frombuffer", [data, dtype, shape, order], _) => {
                self.ndarray(data, dtype, shape, order.text() == Some("F"))
            }
            _ => bail!(no_array()),
        }
    }

    fn storage(&self, reference: &Value) -> Result<(Element, Extent)> {
        // `pickle.dump` saves a tensor's storage as a whole file of the old kind, inside a string.
        if let Some(("_load_from_bytes", [data], _)) = reference.call() {
            let file =
                data.extent(&self.pickle).context("holds tensors in pickle protocol 2; save it with torch.save")?;
            let (reference, inner) = legacy(file)?;
            ensure!(storage(&reference).is_some(), NO_ARRAY);
            return inner.storage(&reference);
        }
        let (key, element) = storage(reference).context(NO_ARRAY)?;
        Ok((element, self.storages.get(key).with_context(|| format!("lacks its part `data/{key}`"))?.clone()))
    }

    fn ndarray(&self, data: &Value, dtype: &Value, shape: &Value, fortran: bool) -> Result<Array> {
        let Some(("dtype", [kind, ..], [_, order, ..])) = dtype.call() else { bail!(not_floats("unknown")) };
        let element = Element::from_numpy(&[order, kind].map(|part| part.text().unwrap_or("?")).concat())?;
        let extent = match data.call() {
            Some(("encode", [text, _], _)) => text.extent(&self.pickle).map(|text| text.of_characters()),
            Some(("bytes", [], _)) => self.pickle.part(0, 0).ok(),
            _ => data.extent(&self.pickle),
        };
        Ok(Array::dense(element, sizes(shape).context(NO_ARRAY)?, fortran, 0, extent.context(NO_ARRAY)?))
    }
}

/// DTFD-MIL names a patch `<slide>_<x>_<y>_<column>_<row>_WW_…`, in level-0 pixels.
fn position(name: &str) -> Option<[f64; 2]> {
    let mut parts = name.rsplit_once("_WW_")?.0.rsplit('_').skip(2).map(|part| part.parse::<u32>().ok());
    let (y, x) = (parts.next()??, parts.next()??);
    Some([x.into(), y.into()])
}

/// A list of patches, or of batches of them, as one array.
struct Stacked {
    parts: Vec<Array>,
    shape: Vec<u64>,
}

impl Stacked {
    fn new(mut parts: Vec<Array>) -> Self {
        for vector in parts.iter_mut().filter(|part| part.shape.len() == 1) {
            vector.shape.insert(0, 1);
            vector.strides.insert(0, 0);
        }
        let rows = parts.iter().filter_map(|part| part.shape.iter().nth_back(1).copied()).fold(0, u64::saturating_add);
        let width = parts.first().and_then(|part| part.shape.last().copied()).unwrap_or(0);
        Self { parts, shape: vec![rows, width] }
    }
}

impl Values for Stacked {
    fn shape(&self) -> &[u64] {
        &self.shape
    }

    fn write_to(&self, rows: &mut Rows) -> Result<()> {
        self.parts.iter().try_for_each(|part| part.write_to(rows))
    }

    fn numbers(&self) -> Result<Vec<f64>> {
        ensure!(self.parts.iter().all(|part| part.shape.len() == 2 && part.shape[1] == self.shape[1]), NO_ARRAY);
        Ok(self.parts.iter().map(Array::numbers).collect::<Result<Vec<_>>>()?.concat())
    }
}
