# Table 7: four classes, and calibration.
dataset: camelyon17-4class
fallback: ucsb-breast
table: {published: 7, metrics: [acc, auc, nll, ece], costs: false, correlate: [ece, nll]}
methods:
  - {name: Meanpool, model: mean}
  - {name: Maxpool, model: max}
  - {name: ABMIL, model: abmil}
  - {name: DSMIL, model: dsmil}
  - {name: TransMIL, model: transmil}
  - {name: ILRA, model: ilra}
  - {name: Slot-MIL, model: slot-mil}
  - {name: Slot-MIL + Sub, model: slot-mil, augment: {subsample: true}}
  - {name: Slot-MIL + SubMix, model: slot-mil, augment: {subsample: true, slot_mixup: true}}
