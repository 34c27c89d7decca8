# MUSK 1: 92 molecules, bundled with milbench. Credit and terms: musk1/NOTICE.md.
name: musk1
features: musk1/musk1.csv   # label, bag, features
standardize: true
split: {folds: 10, repeats: 5}
