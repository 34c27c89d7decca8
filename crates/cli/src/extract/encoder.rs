//! From `--encoder` and `--weights` to an encoder that has been tried on a tile.

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, anyhow, ensure};
use milbench_core::{
    atomic, checksum,
    problem::{Problem, Result, read_bytes, suggest},
};
use milbench_nn::{
    device::Device,
    encoders::{Depth, Encoder, Normalisation},
};
use ureq::tls::{RootCerts, TlsConfig};

use crate::{args::ExtractArgs, say, slides};

const BUILT_IN: [(&str, Depth, &str); 2] =
    [("resnet18", Depth::Resnet18, "timm/resnet18.a1_in1k"), ("resnet50", Depth::Resnet50, "timm/resnet50.a1_in1k")];
const WEIGHTS_FILE: &str = "model.safetensors";
const IMAGENET: Normalisation = Normalisation { mean: [0.485, 0.456, 0.406], sd: [0.229, 0.224, 0.225] };
const LIMIT_MB: u64 = 16 << 10;

pub struct Chosen {
    pub encoder: Encoder,
    pub name: String,
    /// Of its weights and its normalisation, which tells two encoders of one name apart.
    pub checksum: String,
    pub dim: usize,
}

pub fn choose(args: &ExtractArgs, device: Device) -> Result<Chosen> {
    let normalisation = Normalisation { mean: args.mean.unwrap_or(IMAGENET.mean), sd: args.std.unwrap_or(IMAGENET.sd) };
    let built_in = BUILT_IN.iter().find(|(name, ..)| args.encoder.eq_ignore_ascii_case(name));
    let (name, file) = match built_in {
        Some(&(name, _, usual)) => (name.to_owned(), weights(args.weights.as_deref().unwrap_or(usual))?),
        None if args.weights.is_some() => {
            return Err(Problem::new("--weights is for resnet18 and resnet50; a TorchScript file has its own").into());
        }
        None if Path::new(&args.encoder).is_file() => {
            (slides::name(args.encoder.as_ref()), PathBuf::from(&args.encoder))
        }
        None => {
            let problem =
                Problem::new(format!("--encoder {}: no such encoder, and no such TorchScript file", args.encoder));
            return Err(problem.hint(suggest(&args.encoder, &BUILT_IN.map(|(name, ..)| name))).into());
        }
    };
    let bytes = read_bytes(&file, LIMIT_MB)?;
    let tried = || -> anyhow::Result<(Encoder, usize)> {
        let encoder = match built_in {
            Some(&(_, depth, _)) => Encoder::resnet(depth, &bytes, normalisation, device)?,
            None => Encoder::script(&bytes, normalisation, device)?,
        };
        let dim = try_out(&encoder, args.tile)?;
        Ok((encoder, dim))
    };
    let (encoder, dim) = tried().map_err(|error| {
        let hint = match built_in {
            Some(_) => "the weights must be safetensors under timm's or torchvision's names".into(),
            None => {
                format!("save a module with torch.jit.save that maps [tiles, 3, {0}, {0}] to [tiles, width]", args.tile)
            }
        };
        Problem::in_file(&file, format!("cannot be used as {name}: {error:#}")).hint(hint)
    })?;
    let checksum =
        checksum::of(&[&bytes, format!("{:?}", [normalisation.mean, normalisation.sd]).as_bytes()])[..12].to_owned();
    Ok(Chosen { encoder, name, checksum, dim })
}

/// Gives the width. A trace keeps its dropout and batch statistics for good, which only its results can show.
fn try_out(encoder: &Encoder, side: usize) -> anyhow::Result<usize> {
    let tile =
        |base: usize| Vec::from_iter((0..side * side).map(|at| [3, 5, 7, 0].map(|step| (base + at * step % 61) as u8)));
    let tiles = [170, 10, 90].map(tile);
    let (among, alone) = (encoder.encode(&tiles.each_ref().map(Vec::as_slice))?, encoder.encode(&[&tiles[0]])?);
    let (gap, size) =
        alone.iter().zip(&among).fold((0.0, 0.0), |(gap, size), (a, b)| (gap + (a - b).powi(2), size + a * a));
    let is_steady = among.len() == 3 * alone.len() && gap <= 1e-4 * size;
    ensure!(is_steady, "a tile's features change from batch to batch; call .eval() before tracing");
    Ok(alone.len())
}

/// A file, a folder with one, or a model on the Hugging Face hub, which is downloaded once.
fn weights(source: &str) -> Result<PathBuf> {
    let path = Path::new(source);
    if path.exists() {
        return Ok(if path.is_dir() { path.join(WEIGHTS_FILE) } else { path.to_owned() });
    }
    let is_word = |part: &&str| {
        part.starts_with(char::is_alphanumeric) && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    let parts = Vec::from_iter(source.split('/'));
    if parts.len() != 2 || !parts.iter().all(is_word) || source.ends_with(".safetensors") {
        return Err(Problem::in_file(path, "no such file or folder")
            .hint("or name a model on the hub, as in timm/resnet50.tv_in1k")
            .into());
    }
    let file = slides::cache().join("weights").join(source).join(WEIGHTS_FILE);
    if !file.exists() {
        download(source, &file).map_err(|error| {
            Problem::new(format!("{source} cannot be downloaded: {error:#}"))
                .hint(format!("get its {WEIGHTS_FILE} on another machine, and name that with --weights"))
        })?;
    }
    Ok(file)
}

fn download(model: &str, file: &Path) -> anyhow::Result<()> {
    if std::env::var("HF_HUB_OFFLINE")
        .is_ok_and(|value| ["1", "true", "yes", "on"].contains(&value.to_lowercase().as_str()))
    {
        return Err(anyhow!("HF_HUB_OFFLINE is set"));
    }
    let hub = std::env::var("HF_ENDPOINT").unwrap_or_else(|_| "https://huggingface.co".into());
    let (address, folder) =
        (format!("{}/{model}/resolve/main/{WEIGHTS_FILE}", hub.trim_end_matches('/')), file.parent().unwrap_or(file));
    say!("Downloading {address} into {}.", folder.display());
    let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build();
    let minutes = |minutes: u64| Some(Duration::from_secs(60 * minutes));
    let config = ureq::Agent::config_builder().tls_config(tls).timeout_connect(minutes(1)).timeout_global(minutes(60));
    let mut body = config.build().new_agent().get(&address).call()?.into_body();
    let mut draft =
        atomic::draft(&slides::cache()).with_context(|| format!("cannot write to {}", slides::cache().display()))?;
    io::copy(&mut body.with_config().limit(LIMIT_MB << 20).reader(), &mut draft)?;
    // A proxy's page of error must not stay in the cache.
    milbench_nn::encoders::check_safetensors(&fs::read(draft.path())?)?;
    fs::create_dir_all(folder)?;
    draft.persist(file)?;
    Ok(())
}
