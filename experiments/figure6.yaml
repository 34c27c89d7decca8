# Figure 6: what subsampling does to the training and attention of DSMIL, on both cohorts.
datasets: [camelyon16, tcga-nsclc]
fallback: ucsb-breast
table: {costs: false}
figures: [training]
methods:
  - {name: DSMIL, model: dsmil}
  - {name: DSMIL + Sub, model: dsmil, augment: {subsample: true}}
