# Table 3: subsampling and Slot-Mixup, each alone and together.
dataset: tcga-nsclc
fallback: ucsb-breast
table: {published: 3, metrics: [acc, auc, nll], costs: false}
methods:
  - {name: Slot-MIL, model: slot-mil}
  - {name: 'Slot-MIL + Sub p={subsample}', model: slot-mil, grid: {augment.subsample: [0.1, 0.2, 0.4]}}
  - name: 'Slot-MIL + Slot-Mixup alpha={alpha}'
    model: slot-mil
    grid: {augment.slot_mixup.alpha: [0.2, 0.5, 1.0]}
  - name: 'Slot-MIL + SubMix p={subsample} alpha={alpha}'
    model: slot-mil
    grid: {augment.subsample: [0.2], augment.slot_mixup.alpha: [0.2, 0.5]}
