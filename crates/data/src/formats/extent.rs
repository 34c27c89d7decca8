//! A stretch of a file, which any thread can read: a whole file, a member of a zip archive, a string in a pickle.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, BufReader, Cursor, Read},
    os::unix::fs::FileExt,
    path::Path,
    sync::Arc,
};

use anyhow::{Context, Result, bail, ensure};
use flate2::{CrcReader, read::DeflateDecoder};
use zip::{CompressionMethod, ZipArchive};

/// The most that deflate can shrink anything.
const DEFLATE_RATIO: u64 = 1032;

#[derive(Debug, Clone)]
pub struct Extent {
    file: Arc<File>,
    start: u64,
    end: u64,
    coding: Coding,
    crc: Option<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Coding {
    Raw,
    Deflate {
        size: u64,
    },
    /// Each byte as the UTF-8 of that code point, which is how pickle protocol 2 saves bytes.
    Characters,
}

impl Extent {
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path)?;
        Ok(Self { start: 0, end: file.metadata()?.len(), file: Arc::new(file), coding: Coding::Raw, crc: None })
    }

    /// The members of the zip archive that this whole file is, by name.
    pub fn members(&self) -> Result<BTreeMap<String, Self>> {
        let mut archive = ZipArchive::new(BufReader::new(&*self.file)).context("is cut short or damaged")?;
        let count = archive.len();
        let member = |index: usize| {
            let entry = archive.by_index_raw(index).context("is damaged")?;
            let (name, start) = (entry.name()?.into_owned(), entry.data_start().context("is damaged")?);
            let stored = self.part(start, entry.compressed_size())?;
            let coding = match entry.compression() {
                CompressionMethod::STORE => Coding::Raw,
                CompressionMethod::DEFLATE => {
                    Coding::Deflate { size: entry.size().min(entry.compressed_size().saturating_mul(DEFLATE_RATIO)) }
                }
                _ => bail!("has a part `{name}` whose compression cannot be read"),
            };
            // PyTorch can be told to leave the checksums at 0.
            Ok((name, Self { coding, crc: Some(entry.crc32()).filter(|&crc| crc != 0), ..stored }))
        };
        (0..count).map(member).collect()
    }

    /// No fewer than the bytes that [`Self::read`] gives.
    pub fn size(&self) -> u64 {
        if let Coding::Deflate { size } = self.coding { size } else { self.end - self.start }
    }

    pub fn part(&self, offset: u64, length: u64) -> Result<Self> {
        ensure!(self.coding == Coding::Raw, "was compressed after it was saved; unpack it first");
        let fits = offset.checked_add(length).is_some_and(|end| end <= self.size());
        ensure!(fits, "is cut short: it claims more bytes than it has");
        Ok(Self { start: self.start + offset, end: self.start + offset + length, crc: None, ..self.clone() })
    }

    pub fn of_characters(&self) -> Self {
        Self { coding: Coding::Characters, ..self.clone() }
    }

    /// For a look at the first bytes: no checksum is verified.
    pub fn reader(&self) -> Result<Box<dyn Read + Send>> {
        let mut stored = self.stored();
        Ok(match self.coding {
            Coding::Raw => Box::new(stored),
            Coding::Deflate { size } => Box::new(DeflateDecoder::new(stored).take(size)),
            Coding::Characters => {
                let mut text = vec![0; self.size() as usize];
                stored.read_exact(&mut text)?;
                Box::new(Cursor::new(from_characters(text)?))
            }
        })
    }

    /// Lets `read` take what it wants, then verifies the checksum if there is one.
    pub fn read<T>(&self, read: impl FnOnce(&mut dyn Read) -> Result<T>) -> Result<T> {
        let Some(expected) = self.crc else { return read(&mut self.reader()?) };
        let mut reader = CrcReader::new(self.reader()?);
        let value = read(&mut reader)?;
        io::copy(&mut reader, &mut io::sink()).context("is damaged")?;
        ensure!(reader.crc().sum() == expected, "is damaged: its checksum does not match");
        Ok(value)
    }

    pub fn starts_with(&self, magic: &[u8]) -> bool {
        let mut start = vec![0; magic.len()];
        self.reader().is_ok_and(|mut reader| reader.read_exact(&mut start).is_ok()) && start == magic
    }

    /// The bytes as the file has them.
    pub fn stored(&self) -> Stored {
        Stored(self.clone())
    }
}

/// Decodes in place, and without a branch: in features, one- and two-byte characters alternate at random.
fn from_characters(mut text: Vec<u8>) -> Result<Vec<u8>> {
    let (mut length, mut previous, mut invalid) = (0, 0u8, false);
    for index in 0..text.len() {
        let byte = text[index];
        let (is_first, is_second) = (byte >= 0xc0, byte & 0xc0 == 0x80);
        invalid |= (is_second != (previous >= 0xc0)) | (byte > 0xc3);
        text[length] = byte | (previous << 6) & 0u8.wrapping_sub(u8::from(is_second));
        length += usize::from(!is_first);
        previous = byte;
    }
    ensure!(!invalid, "has a damaged pickle");
    text.truncate(length);
    Ok(text)
}

pub struct Stored(Extent);

impl Stored {
    /// Passes over bytes without reading them.
    pub fn skip(&mut self, length: u64) {
        self.0.start = self.0.start.saturating_add(length).min(self.0.end);
    }
}

impl Read for Stored {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = self.0.end.saturating_sub(self.0.start).min(buffer.len() as u64) as usize;
        let count = self.0.file.read_at(&mut buffer[..wanted], self.0.start)?;
        self.skip(count as u64);
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_byte_comes_back_from_its_character() {
        let bytes: Vec<u8> = (0..=255).chain((0..=255).rev()).collect();
        let text: String = bytes.iter().copied().map(char::from).collect();
        assert_eq!(from_characters(text.into_bytes()).unwrap(), bytes);
        assert!(from_characters("Ā".into()).is_err() && from_characters(vec![0x80]).is_err());
    }
}
