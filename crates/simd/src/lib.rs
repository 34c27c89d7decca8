//! `target_feature` takes only a literal, but an attribute can be imported under another name.

use proc_macro::TokenStream;

fn enabling(features: &str, function: TokenStream) -> TokenStream {
    let attribute: TokenStream = format!("#[target_feature(enable = {features:?})]").parse().expect("an attribute");
    attribute.into_iter().chain(function).collect()
}

#[proc_macro_attribute]
pub fn avx512(_: TokenStream, function: TokenStream) -> TokenStream {
    enabling("avx512f", function)
}

#[proc_macro_attribute]
pub fn avx2(_: TokenStream, function: TokenStream) -> TokenStream {
    enabling("avx2,fma", function)
}
