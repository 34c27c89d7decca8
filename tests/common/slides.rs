//! Made-up slides, and reading back what is drawn of them.

use std::{fs, io::Cursor, process::Command};

use milbench_data::{FeatureStore, formats::Tiles};

use super::{Project, finished};

const TILE: usize = 64;

/// An uncompressed slide in Aperio's layout, with a level for each of `downsamples`.
pub fn slide(
    size: [usize; 2],
    mpp: Option<f64>,
    downsamples: &[usize],
    colour: impl Fn(usize, usize) -> [u8; 3],
) -> Vec<u8> {
    let (mut file, mut link) = (Vec::from(b"II*\0\0\0\0\0"), 4);
    let store = |file: &mut Vec<u8>, bytes: &[u8]| {
        file.resize(file.len().next_multiple_of(2), 0);
        file.extend(bytes);
        file.len() - bytes.len()
    };
    let description = format!("Aperio made up{}\0", mpp.map(|mpp| format!("|MPP = {mpp}")).unwrap_or_default());
    for &step in downsamples {
        let [width, height] = size.map(|side| side / step);
        let corners = (0..height).step_by(TILE).flat_map(|y| (0..width).step_by(TILE).map(move |x| (x, y)));
        let pixels = |(x, y): (usize, usize)| {
            Vec::from_iter((0..TILE * TILE).flat_map(|at| colour(step * (x + at % TILE), step * (y + at / TILE))))
        };
        let offsets = Vec::from_iter(corners.map(|corner| store(&mut file, &pixels(corner))));
        let mut list = |values: &[usize]| match values {
            &[one] => one,
            _ => store(&mut file, &Vec::from_iter(values.iter().flat_map(|&value| (value as u32).to_le_bytes()))),
        };
        let (count, offsets, lengths) = (offsets.len(), list(&offsets), list(&vec![3 * TILE * TILE; offsets.len()]));
        let (bits, text) = (store(&mut file, &[8, 0, 8, 0, 8, 0]), store(&mut file, description.as_bytes()));
        // Tag, type, count and value.
        let entries = [
            [256, 4, 1, width],
            [257, 4, 1, height],
            [258, 3, 3, bits],
            [259, 3, 1, 1],
            [262, 3, 1, 2],
            [270, 2, description.len(), text],
            [277, 3, 1, 3],
            [284, 3, 1, 1],
            [322, 3, 1, TILE],
            [323, 3, 1, TILE],
            [324, 4, count, offsets],
            [325, 4, count, lengths],
        ];
        let packed = entries
            .iter()
            .flat_map(|&[tag, kind, count, value]| [tag | kind << 16, count, value])
            .flat_map(|word| (word as u32).to_le_bytes());
        let start = store(&mut file, &Vec::from_iter([entries.len() as u8, 0].into_iter().chain(packed).chain([0; 4])));
        file[link..link + 4].copy_from_slice(&(start as u32).to_le_bytes());
        link = file.len() - 4;
    }
    file
}

pub struct Png {
    pub size: [usize; 2],
    pub pixels: Vec<[u8; 3]>,
}

impl Project {
    /// The program, with the variables that say where OpenSlide and the hub are.
    pub fn with_tools(&self, args: &str) -> Command {
        let mut command = self.milbench(args);
        let is_wanted = |name: &str| {
            ["MILBENCH_CACHE", "MILBENCH_OPENSLIDE", "XDG_CACHE_HOME", "HOME", "HF_", "SSL_"]
                .iter()
                .any(|start| name.starts_with(start))
        };
        command.envs(std::env::vars().filter(|(name, _)| is_wanted(name) || name.to_lowercase().ends_with("_proxy")));
        command
    }

    /// Gives standard output and standard error.
    #[track_caller]
    pub fn on_slides(&self, status: i32, args: &str) -> (String, String) {
        finished(status, self.with_tools(args).output().unwrap())
    }

    pub fn png(&self, name: &str) -> Png {
        let mut reader = png::Decoder::new(Cursor::new(fs::read(self.path(name)).unwrap())).read_info().unwrap();
        let mut bytes = vec![0; reader.output_buffer_size().unwrap()];
        let frame = reader.next_frame(&mut bytes).unwrap();
        let pixels = bytes.chunks(frame.color_type.samples()).map(|pixel| [pixel[0], pixel[1], pixel[2]]).collect();
        Png { size: [frame.width as usize, frame.height as usize], pixels }
    }

    /// A feature file's tiles and rows.
    pub fn features(&self, name: &str) -> (Tiles, Vec<Vec<f32>>) {
        let file = FeatureStore::open(&self.path("converted")).unwrap().convert(&self.path(name)).unwrap();
        let bag = file.bag.unwrap().map().unwrap();
        (file.tiles.unwrap().read().unwrap(), bag.values().chunks(bag.dim).map(Vec::from).collect())
    }
}
