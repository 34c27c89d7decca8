# TCGA lung with DSMIL's SimCLR features, and the index that comes with them.
name: tcga-nsclc-simclr
published: tcga-nsclc/simclr
extends: tcga-nsclc
obtain: >
  To use it, unpack DSMIL's TCGA lung features, with their TCGA.csv, in data/tcga-nsclc-simclr/ (see docs/cohorts.md).
features: ../../data/tcga-nsclc-simclr
labels: ../../data/tcga-nsclc-simclr/TCGA.csv
classes: {LUAD: 0, LUSC: 1}
