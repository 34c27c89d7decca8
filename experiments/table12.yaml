# Table 12: testing on whole bags, against averaging over K subsamples. The three share their weights.
dataset: camelyon16
fallback: ucsb-breast
table: {published: 12, metrics: [acc, auc, nll], costs: false, across: inference}
methods:
  - name: 'Slot-MIL + Sub p={subsample}'
    model: slot-mil
    grid: {augment.subsample: [0.2, 0.4], inference.mc: [0, 10, 100]}
  - name: 'Slot-MIL + SubMix p={subsample}'
    model: slot-mil
    augment: {slot_mixup: true}
    grid: {augment.subsample: [0.2, 0.4], inference.mc: [0, 10, 100]}
