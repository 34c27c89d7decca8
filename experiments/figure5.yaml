# Figure 5: what subsampling does to the training and attention of ABMIL, on both cohorts.
datasets: [camelyon16, tcga-nsclc]
fallback: ucsb-breast
table: {costs: false}
figures: [training]
methods:
  - {name: ABMIL, model: abmil}
  - {name: ABMIL + Sub, model: abmil, augment: {subsample: true}}
