# Table 10: Table 5's runs on ResNet features, with their accuracy.
datasets: [camelyon16, tcga-nsclc]
fallback: ucsb-breast
table: {published: 10, metrics: [acc, auc, nll], costs: false, rules: [DTFD-MIL]}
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
