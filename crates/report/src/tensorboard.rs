//! A run's curve as TensorBoard's scalars.
//!
//! The file is a series of TFRecords, each a protocol buffer `Event`. Only five of its fields are needed.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::PathBuf,
    time::{SystemTime, UNIX_EPOCH},
};

use milbench_core::run::EpochRecord;

pub struct EventFile {
    folder: PathBuf,
    file: Option<File>,
    written: usize,
}

impl EventFile {
    /// Nothing is written until there is an epoch. It then replaces the file of an earlier attempt.
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, file: None, written: 0 }
    }

    /// Appends the epochs that the file lacks.
    pub fn catch_up(&mut self, curve: &[EpochRecord]) -> io::Result<()> {
        let mut bytes = Vec::new();
        let file = match &mut self.file {
            Some(file) => file,
            none => {
                fs::create_dir_all(&self.folder)?;
                bytes = record(0, &delimited(3, b"brain.Event:2"));
                none.insert(File::create(self.folder.join("events.out.tfevents.0.milbench"))?)
            }
        };
        for (epoch, EpochRecord { train_loss, validation, attention }) in curve.iter().enumerate().skip(self.written) {
            let scalars =
                [("train/loss", *train_loss), ("validation/nll", validation.nll), ("validation/auc", validation.auc)];
            let scalars = scalars.into_iter().chain(attention.map(|top| ("validation/attention_entropy", top.entropy)));
            // Summary.value: the tag, then `simple_value` as a 32-bit field 2.
            let value = |(tag, value): (&str, f64)| {
                delimited(
                    1,
                    &[&delimited(1, tag.as_bytes())[..], &[2 << 3 | 5], &(value as f32).to_le_bytes()].concat(),
                )
            };
            bytes.extend(record(epoch, &delimited(5, &scalars.flat_map(value).collect::<Vec<u8>>())));
        }
        self.written = curve.len();
        file.write_all(&bytes)
    }
}

fn varint(number: usize) -> Vec<u8> {
    if number < 0x80 { vec![number as u8] } else { [vec![number as u8 | 0x80], varint(number >> 7)].concat() }
}

fn delimited(field: u8, bytes: &[u8]) -> Vec<u8> {
    [&[field << 3 | 2][..], &varint(bytes.len()), bytes].concat()
}

/// An event with `wall_time` as the 64-bit field 1 and `step` as the varint field 2, between its length and checksums.
fn record(step: usize, content: &[u8]) -> Vec<u8> {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
    let event = [&[1 << 3 | 1][..], &now.to_le_bytes(), &[2 << 3], &varint(step), content].concat();
    let checked = |bytes: &[u8]| {
        [bytes, &crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()].concat()
    };
    [checked(&(event.len() as u64).to_le_bytes()), checked(&event)].concat()
}
