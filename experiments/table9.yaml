# Table 9: RankMix with and without self-training, against SubMix.
datasets: [camelyon16, tcga-nsclc]
fallback: ucsb-breast
table: {published: 9, metrics: [acc, auc, nll], costs: false}
methods:
  - {name: Slot-MIL + RankMix, model: slot-mil, grid: {augment.rankmix.alpha: [0.5, 1]}, select: validation}
  - name: Slot-MIL + RankMix w/o self-training
    model: slot-mil
    augment: {rankmix: {self_training: false}}
    grid: {augment.rankmix.alpha: [0.5, 1]}
    select: validation
  - {name: Slot-MIL + SubMix, model: slot-mil, augment: {subsample: true, slot_mixup: true}}
