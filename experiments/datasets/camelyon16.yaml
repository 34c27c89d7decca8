# CAMELYON-16 with DTFD-MIL's ResNet-50 features, tested on the official test slides.
name: camelyon16
published: camelyon16/resnet50
obtain: >
  To use it, put reference.csv from camelyon17.grand-challenge.org and DTFD-MIL's mDATA_train.pkl and mDATA_test.pkl
  in data/camelyon16/ (see docs/cohorts.md).
features: ../../data/camelyon16
labels: ../../data/camelyon16/reference.csv
slides: ../../data/camelyon16/images   # these two are only for heatmaps
annotations: ../../data/camelyon16/annotations

# The official table has rows like `test_001.tif,tumor,macro,1`.
columns: {slide: image, label: type}
derive:
  part: {from: image, match: '^test'}
exclude: [test_114, test_124]   # DTFD-MIL's release lacks them, and so do the paper's counts
classes: {normal: normal, tumor: tumor}
split:
  folds: 5
  test: {part: test}
defaults: {epochs: 200, slots: 16, subsample: 0.4, pseudo_bags: 8}
