extends: musk1
name: tiger
obtain: To use it, put tiger.csv in data/classic/ (see docs/validation.md).
features: ../../data/classic/tiger.csv
