# CAMELYON-16 with DSMIL's SimCLR features, which cover all 399 slides.
name: camelyon16-simclr
published: camelyon16/simclr
extends: camelyon16
obtain: >
  To use it, put reference.csv from camelyon17.grand-challenge.org and DSMIL's CAMELYON-16 features
  in data/camelyon16-simclr/ (see docs/cohorts.md).
features: ../../data/camelyon16-simclr
labels: ../../data/camelyon16-simclr/reference.csv
exclude: []
