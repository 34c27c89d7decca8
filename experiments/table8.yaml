# Table 8: subsampling with each of four models.
datasets: [camelyon16, tcga-nsclc]
fallback: ucsb-breast
table: {published: 8, metrics: [acc, auc, nll], costs: false, rules: [DSMIL, ILRA, Slot-MIL]}
methods:
  - {name: ABMIL, model: abmil}
  - {name: 'ABMIL + Sub p={subsample}', model: abmil, grid: {augment.subsample: [0.1, 0.2, 0.4]}}
  - {name: DSMIL, model: dsmil}
  - {name: 'DSMIL + Sub p={subsample}', model: dsmil, grid: {augment.subsample: [0.1, 0.2, 0.4]}}
  - {name: ILRA, model: ilra}
  - {name: 'ILRA + Sub p={subsample}', model: ilra, grid: {augment.subsample: [0.1, 0.2, 0.4]}}
  - {name: Slot-MIL, model: slot-mil}
  - {name: 'Slot-MIL + Sub p={subsample}', model: slot-mil, grid: {augment.subsample: [0.1, 0.2, 0.4]}}
