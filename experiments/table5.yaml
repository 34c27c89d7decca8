# Table 5: the ten methods of Table 4, on two cohorts with two kinds of features each.
datasets: [camelyon16, camelyon16-simclr, tcga-nsclc, tcga-nsclc-simclr]
fallback: ucsb-breast
table: {published: 5, metrics: [auc, nll], costs: false, rules: [DTFD-MIL]}
methods:
  - {name: Meanpool, model: mean}
  - {name: Maxpool, model: max}
  - {name: ABMIL, model: abmil}
  - {name: DSMIL, model: dsmil}
  - {name: TransMIL, model: transmil}
  - {name: ILRA, model: ilra}
  - {name: Slot-MIL, model: slot-mil}
  - {name: DTFD-MIL, model: dtfd, grid: {options.distill: [afs, maxmins]}, select: validation}
  - {name: Slot-MIL + RankMix, model: slot-mil, grid: {augment.rankmix.alpha: [0.5, 1]}, select: validation}
  - {name: Slot-MIL + SubMix, model: slot-mil, augment: {subsample: true, slot_mixup: true}}
