//! The flags of the commands that read slides' images.

use std::path::PathBuf;

use clap::{ValueEnum, builder::RangedU64ValueParser};
use milbench_core::{
    problem::{Problem, Result},
    spec::{CohortSpec, Text},
};
use milbench_nn::device::Request;

use super::{ClusterArgs, ModelArgs, one_to_1024};

#[derive(clap::Args)]
pub struct ExtractArgs {
    /// Slides, or folders that are searched for them at any depth.
    #[arg(required = true)]
    pub slides: Vec<PathBuf>,
    /// resnet18 (512 features), resnet50 (cut after its third stage; 1,024), or a TorchScript file, which is code.
    #[arg(long, value_name = "NAME")]
    pub encoder: String,
    /// The folder that gets <slide>.h5.
    #[arg(long, value_name = "DIR")]
    pub output: PathBuf,
    /// A ResNet's weights: a model on huggingface.co, a folder with its model.safetensors, or that file [default: timm's a1_in1k].
    #[arg(long, value_name = "NAME|PATH")]
    pub weights: Option<String>,
    /// A tile's side, as the encoder gets it.
    #[arg(long, value_name = "PX", default_value_t = 224, value_parser = RangedU64ValueParser::<usize>::new().range(16..=2048))]
    pub tile: usize,
    /// 20 is 0.5 µm a pixel.
    #[arg(long, value_name = "X", default_value = "20", value_parser = positive)]
    pub magnification: f64,
    /// Take this level's pixels as they are, instead. 0 is the finest.
    #[arg(long, value_name = "N", conflicts_with_all = ["magnification", "mpp"])]
    pub level: Option<usize>,
    /// Micrometres per pixel of the slides that record none.
    #[arg(long, value_name = "UM", value_parser = positive)]
    pub mpp: Option<f64>,
    #[arg(long, value_enum, default_value = "auto")]
    pub tissue: TissueArg,
    /// What the encoder wants taken from each colour, on a scale of 0 to 1 [default: ImageNet's].
    #[arg(long, value_name = "R,G,B", value_parser = |text: &str| colours(text, 0.0))]
    pub mean: Option<[f32; 3]>,
    /// And what it wants them divided by.
    #[arg(long, value_name = "R,G,B", value_parser = |text: &str| colours(text, 0.001))]
    pub std: Option<[f32; 3]>,
    /// auto, cpu, cuda, or a GPU by number as in cuda:1.
    #[arg(long, default_value = "auto")]
    pub device: Request,
    /// Threads that read and encode [default: one for each core].
    #[arg(long, value_name = "N", value_parser = one_to_1024())]
    pub jobs: Option<usize>,
    /// Tiles that are encoded at once [default: 32 of 224 pixels, and 128 on a GPU].
    #[arg(long, value_name = "N", value_parser = one_to_1024())]
    pub batch: Option<usize>,
    #[command(flatten)]
    pub cluster: ClusterArgs,
}

impl ExtractArgs {
    pub fn masks(&self) -> PathBuf {
        self.output.join("masks")
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum TissueArg {
    /// Only tiles with stained tissue.
    Auto,
    /// Every tile.
    None,
}

#[derive(clap::Args)]
pub struct HeatmapArgs {
    #[command(flatten)]
    pub model: ModelArgs,
    /// May be repeated [default: every test slide].
    #[arg(long, value_name = "ID")]
    pub slide: Vec<String>,
    #[command(flatten)]
    pub images: ImageArgs,
    /// A new or empty folder, or one of earlier heatmaps.
    #[arg(long, value_name = "DIR")]
    pub output: PathBuf,
    /// The features, if they have moved or are of other slides.
    #[arg(long, value_name = "PATH")]
    pub features: Option<PathBuf>,
    /// Their labels, if they have any.
    #[arg(long, value_name = "FILE")]
    pub labels: Vec<PathBuf>,
    /// The fold whose model is used [default: the first that tested the slide].
    #[arg(long, value_name = "N")]
    pub fold: Option<usize>,
    /// And its seed [default: the first].
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// How scores become colours.
    #[arg(long, value_enum, default_value = "linear")]
    pub scale: ScaleArg,
    /// How many of the highest-scoring tiles are shown.
    #[arg(long, value_name = "N", default_value_t = 12, value_parser = RangedU64ValueParser::<usize>::new().range(0..=120))]
    pub top: usize,
    /// Micrometres per pixel, for coordinates in micrometres where no slide says it.
    #[arg(long, value_name = "UM", value_parser = positive)]
    pub mpp: Option<f64>,
    /// A tile's side in the unit of its coordinates, where the features do not record it [default: the tiles' spacing].
    #[arg(long, value_name = "SIZE", value_parser = positive)]
    pub tile_size: Option<f64>,
    /// auto, cpu, cuda, or a GPU by number as in cuda:1.
    #[arg(long, default_value = "auto")]
    pub device: Request,
    /// The store that has the runs [default: that of the results].
    #[arg(long, value_name = "DIR")]
    pub store: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum ScaleArg {
    /// From a slide's lowest score to its highest.
    Linear,
    /// By rank, which shows more where a few patches take all the attention.
    Rank,
}

/// What heatmaps are drawn with.
#[derive(clap::Args)]
pub struct ImageArgs {
    /// For heatmaps: the slides' images, at any depth [default: the cohort's; else a blank canvas].
    #[arg(long, value_name = "DIR")]
    pub slides: Option<PathBuf>,
    /// For heatmaps: outlines as ASAP XML or QuPath GeoJSON, named as their slides.
    #[arg(long, value_name = "DIR")]
    pub annotations: Option<PathBuf>,
    /// A class of outlines that marks a lesion. May be repeated [default: Tumor and its like].
    #[arg(long, value_name = "CLASS")]
    pub lesion: Vec<String>,
}

impl ImageArgs {
    pub fn apply(&self, spec: &mut CohortSpec) -> Result<()> {
        for (given, own) in [(&self.slides, &mut spec.slides), (&self.annotations, &mut spec.annotations)] {
            if let Some(path) = given {
                *own =
                    Some(path.exists().then(|| path.clone()).ok_or_else(|| Problem::in_file(path, "no such folder"))?);
            }
        }
        if !self.lesion.is_empty() {
            spec.lesion = self.lesion.iter().cloned().map(Text).collect();
        }
        Ok(())
    }
}

/// `20x` will do for 20.
fn positive(text: &str) -> std::result::Result<f64, &'static str> {
    text.trim_end_matches(['x', 'X', '×'])
        .parse()
        .ok()
        .filter(|number| (1e-3..1e6).contains(number))
        .ok_or("expected a number above 0")
}

fn colours(text: &str, least: f32) -> std::result::Result<[f32; 3], &'static str> {
    let values = text.split(',').map(|value| value.trim().parse().ok().filter(|value| (least..=1.0).contains(value)));
    values
        .collect::<Option<Vec<f32>>>()
        .and_then(|values| values.try_into().ok())
        .ok_or("expected three numbers up to 1, as in 0.5,0.5,0.5")
}
