//! The augmentations' options, and which go together.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_yaml::Value;

use super::{Count, Fraction, Positive, Probability, Rate};

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Augment {
    pub subsample: Option<Subsample>,
    pub mixup_mil: Option<MixupMil>,
    pub slot_mixup: Option<SlotMixup>,
    pub rankmix: Option<RankMix>,
    pub remix: Option<ReMix>,
    pub psemix: Option<PseMix>,
}

/// `true` turns an augmentation on with its defaults, and `false` turns it off.
#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
#[expect(dead_code, reason = "it only describes the mapping to the schema")]
pub struct WrittenAugment {
    /// Each step sees a fresh random part of its bag. "Slot-Mixup with Subsampling"
    subsample: Option<Switch<Subsample>>,
    /// Blends pairs of a bag's own patches. Gadermayr et al., MICCAI 2023
    mixup_mil: Option<Switch<MixupMil>>,
    /// Mixes two bags' summaries and labels; with `subsample` it is SubMix. "Slot-Mixup with Subsampling"
    slot_mixup: Option<Switch<SlotMixup>>,
    /// Mixes two bags' top-ranked patches and labels. Chen and Lu, CVPR 2023
    rankmix: Option<Switch<RankMix>>,
    /// Reduces a bag to prototypes, and mixes in another's of its class. Yang et al., MICCAI 2022
    remix: Option<Switch<ReMix>>,
    /// Joins pseudo-bags of two bags, and mixes their labels. Liu et al., IEEE Transactions on Medical Imaging 2024
    psemix: Option<Switch<PseMix>>,
}

#[derive(JsonSchema)]
#[schemars(untagged)]
#[expect(dead_code, reason = "it only describes the mapping to the schema")]
enum Switch<T> {
    Flag(bool),
    Options(T),
}

impl Augment {
    /// By key, in the order in which they act.
    pub(super) fn in_use(&self) -> Vec<&'static str> {
        let Self { subsample, mixup_mil, slot_mixup, rankmix, remix, psemix } = self;
        let all = [
            subsample.map(|_| "subsample"),
            mixup_mil.map(|_| "mixup_mil"),
            slot_mixup.map(|_| "slot_mixup"),
            rankmix.map(|_| "rankmix"),
            remix.map(|_| "remix"),
            psemix.map(|_| "psemix"),
        ];
        all.into_iter().flatten().collect()
    }

    /// Why two of them cannot be used together.
    pub(super) fn clash(&self) -> Option<String> {
        match self.in_use()[..] {
            [.., first @ ("slot_mixup" | "rankmix" | "remix"), second] => {
                Some(format!("`{first}` and `{second}` each mix a step's two bags their own way; choose one"))
            }
            [.., first, second @ ("remix" | "psemix")] => Some(format!(
                "`{second}` clusters each whole bag once, and `{first}` would change it at every step; choose one"
            )),
            _ => None,
        }
    }
}

/// How much of a bag is seen.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields)]
pub enum Subsample {
    Share(Rate),
    Fixed {
        /// So many patches, or all of a smaller bag. A batch of equal bags goes through the model at once.
        count: Count<1, 10_000_000>,
    },
}

/// Untagged, serde would word every fault as "no variant matched".
impl<'de> Deserialize<'de> for Subsample {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let size = match Value::deserialize(deserializer)? {
            Value::Mapping(keys) => match keys.get("count").filter(|_| keys.len() == 1) {
                Some(count) => {
                    Count::deserialize(count).map(|count| Self::Fixed { count }).map_err(|error| error.to_string())
                }
                None => Err("expected a share such as 0.2, or {count: 512}".into()),
            },
            share => Rate::deserialize(&share).map(Self::Share).map_err(|error| {
                let count = share.as_u64().filter(|&count| count > 1);
                count
                    .map_or(error.to_string(), |count| format!("{error}; for so many patches write {{count: {count}}}"))
            }),
        };
        size.map_err(de::Error::custom)
    }
}

impl std::fmt::Display for Subsample {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Share(Rate(rate)) => write!(f, "p = {rate}"),
            Self::Fixed { count } => write!(f, "{} patches", count.get()),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SlotMixup {
    /// Mixing weights are drawn from Beta(alpha, alpha).
    pub alpha: Positive,
    /// The share of the epochs that pass before mixing starts.
    pub late: Fraction,
}

impl Default for SlotMixup {
    fn default() -> Self {
        Self { alpha: Positive(0.5), late: Fraction(0.2) }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RankMix {
    /// Mixing weights are drawn from Beta(alpha, alpha).
    pub alpha: Positive,
    /// Whether a stage without mixing comes first.
    pub self_training: bool,
    /// The share of the mixed features that are dropped.
    pub dropout: Fraction,
}

impl Default for RankMix {
    fn default() -> Self {
        Self { alpha: Positive(0.5), self_training: true, dropout: Fraction(0.0) }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct MixupMil {
    pub kind: Blend,
    /// Of the rows that are blended.
    pub share: Rate,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Blend {
    /// A weight for each row.
    Linear,
    /// A weight for each row and feature.
    Multilinear,
}

impl Default for MixupMil {
    fn default() -> Self {
        Self { kind: Blend::Multilinear, share: Rate(1.0) }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ReMix {
    /// What is done to each prototype.
    pub mode: ReMixMode,
    /// Of each bag.
    pub prototypes: Count<1, 1024>,
    /// Of each action on each prototype; else 0.5, or 0.2 in `joint`.
    pub chance: Option<Rate>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ReMixMode {
    /// Nothing: prototypes without mixing.
    Reduce,
    Replace,
    Append,
    Interpolate,
    Cov,
    /// All four in turn.
    Joint,
}

impl Default for ReMix {
    fn default() -> Self {
        Self { mode: ReMixMode::Joint, prototypes: Count::new(8), chance: None }
    }
}

impl ReMix {
    pub fn chance(&self) -> f64 {
        self.chance.map_or(if self.mode == ReMixMode::Joint { 0.2 } else { 0.5 }, |rate| rate.0)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PseMix {
    /// The share of the pseudo-bags that is kept is drawn from Beta(alpha, alpha).
    pub alpha: Positive,
    /// Of each bag.
    pub pseudo_bags: Count<1, 1024>,
    /// The clusters that each pseudo-bag takes its share of.
    pub phenotypes: Count<1, 1024>,
    /// That the other bag's pseudo-bags are added.
    pub chance: Probability,
}

impl Default for PseMix {
    fn default() -> Self {
        Self { alpha: Positive(1.0), pseudo_bags: Count::new(30), phenotypes: Count::new(8), chance: Probability(0.4) }
    }
}
