# Table 13: the share L of the epochs that pass before mixing starts.
datasets: [camelyon16, camelyon17]
fallback: ucsb-breast
table: {published: 13, metrics: [acc, auc, nll], costs: false}
methods:
  - name: 'Slot-MIL + SubMix L={late}'
    model: slot-mil
    augment: {subsample: true}
    grid: {augment.slot_mixup.late: [0, 0.1, 0.2, 0.3]}
