# Figure 4: what subsampling does to the training and attention of Slot-MIL, on TCGA lung.
dataset: tcga-nsclc
fallback: ucsb-breast
table: {costs: false}
figures: [training]
methods:
  - {name: Slot-MIL, model: slot-mil}
  - {name: Slot-MIL + Sub, model: slot-mil, augment: {subsample: true}}
