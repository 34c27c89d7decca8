# Figure 7: where Slot-MIL looks, without and with subsampling, beside the pathologists' outlines. Its runs are Figure 3's.
dataset: camelyon16
fallback: synthetic-lesions
table: {costs: false}
figures: [heatmaps]
methods:
  - {name: Slot-MIL, model: slot-mil}
  - {name: Slot-MIL + Sub, model: slot-mil, augment: {subsample: true}}
