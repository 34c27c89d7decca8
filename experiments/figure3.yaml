# Figure 3: what subsampling does to the training and attention of Slot-MIL, on CAMELYON-16.
dataset: camelyon16
fallback: ucsb-breast
table: {costs: false}
figures: [training]
methods:
  - {name: Slot-MIL, model: slot-mil}
  - {name: Slot-MIL + Sub, model: slot-mil, augment: {subsample: true}}
