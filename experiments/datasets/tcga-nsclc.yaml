# TCGA lung adenocarcinoma against squamous cell carcinoma. The barcodes give patients and sites.
name: tcga-nsclc
published: tcga-nsclc/resnet18
obtain: >
  To use it, get the diagnostic slides of TCGA-LUAD and TCGA-LUSC from portal.gdc.cancer.gov, and put their two
  manifests and one feature file per slide in data/tcga-nsclc/ (see docs/cohorts.md).
features: ../../data/tcga-nsclc
# A manifest has no label: the class is which of the two it is.
labels:
  LUAD: ../../data/tcga-nsclc/*LUAD*.txt
  LUSC: ../../data/tcga-nsclc/*LUSC*.txt
split: {folds: 4}
defaults: {epochs: 100, slots: 16, subsample: 0.1, pseudo_bags: 5}
