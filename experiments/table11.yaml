# Table 11: Table 5's runs on SimCLR features, with their accuracy.
datasets: [camelyon16-simclr, tcga-nsclc-simclr]
fallback: ucsb-breast
table: {published: 11, metrics: [acc, auc, nll], costs: false}
methods:
  - {name: Meanpool, model: mean}
  - {name: Maxpool, model: max}
  - {name: ABMIL, model: abmil}
  - {name: DSMIL, model: dsmil}
  - {name: TransMIL, model: transmil}
  - {name: ILRA, model: ilra}
  - {name: Slot-MIL, model: slot-mil}
  - {name: Slot-MIL + SubMix, model: slot-mil, augment: {subsample: true, slot_mixup: true}}
