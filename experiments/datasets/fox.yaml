extends: musk1
name: fox
obtain: To use it, put fox.csv in data/classic/ (see docs/validation.md).
features: ../../data/classic/fox.csv
