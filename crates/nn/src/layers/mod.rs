//! Layers that several models use. `macs` is always the textbook count.

mod gated_attention;
mod linear;
mod norm;
mod patch_classifier;
mod pseudo_inverse;

pub use gated_attention::GatedAttention;
pub use linear::Linear;
pub use norm::LayerNorm;
pub use patch_classifier::PatchClassifier;
pub use pseudo_inverse::PseudoInverse;
