extends: musk1
name: musk2
obtain: To use it, put musk2.csv in data/classic/ (see docs/validation.md).
features: ../../data/classic/musk2.csv
