extends: musk1
name: elephant
obtain: To use it, put elephant.csv in data/classic/ (see docs/validation.md).
features: ../../data/classic/elephant.csv
