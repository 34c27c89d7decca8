# Table 6: the number of slots, and SubMix's α and late-mix share L.
dataset: camelyon16
fallback: ucsb-breast
table: {published: 6, metrics: [auc, nll], costs: false}
methods:
  - {name: 'Slot-MIL S={slots}', model: slot-mil, grid: {options.slots: [4, 8, 16, 32]}}
  - name: 'Slot-MIL + SubMix alpha={alpha}'
    model: slot-mil
    augment: {subsample: true}
    grid: {augment.slot_mixup.alpha: [0.2, 0.5, 1.0]}
  - name: 'Slot-MIL + SubMix L={late}'
    model: slot-mil
    augment: {subsample: true}
    grid: {augment.slot_mixup.late: [0, 0.1, 0.2]}
