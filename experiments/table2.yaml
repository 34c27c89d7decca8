# Table 2: subsampling against the pseudo-bags of DTFD-MIL, and against RankMix.
dataset: tcga-nsclc
fallback: ucsb-breast
table: {published: 2, metrics: [acc, auc, nll], costs: false, rules: [DSMIL]}
methods:
  - {name: ABMIL, model: abmil}
  - {name: ABMIL + DTFD-MIL, model: dtfd, grid: {options.distill: [afs, maxmins]}, select: validation}
  - {name: 'ABMIL + Sub p={subsample}', model: abmil, grid: {augment.subsample: [0.1, 0.2, 0.4]}}
  - {name: DSMIL, model: dsmil}
  - {name: DSMIL + RankMix, model: dsmil, grid: {augment.rankmix.alpha: [0.5, 1]}, select: validation}
  - {name: 'DSMIL + Sub p={subsample}', model: dsmil, grid: {augment.subsample: [0.1, 0.2, 0.4]}}
