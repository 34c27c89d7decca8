# Table 4 of "Slot-Mixup with Subsampling": seven aggregators, then three augmented methods, with their costs.
# Slots, the subsampling rate, pseudo-bags and epochs come from the cohort's `defaults`.
dataset: camelyon17
fallback: ucsb-breast
reference: ABMIL
timing: true
table: {published: 4, rules: [DTFD-MIL]}
methods:
  - {name: Meanpool, model: mean}
  - {name: Maxpool, model: max}
  - {name: ABMIL, model: abmil}
  - {name: DSMIL, model: dsmil}
  - {name: TransMIL, model: transmil}
  - {name: ILRA, model: ilra}
  - {name: Slot-MIL, model: slot-mil}
  # The paper prints the better of two variants in the next two rows. Here validation AUC chooses, in each fold.
  - name: DTFD-MIL
    model: dtfd
    grid: {options.distill: [afs, maxmins]}
    select: validation
  - name: Slot-MIL + RankMix
    model: slot-mil
    augment: {rankmix: {self_training: true}}
    grid: {augment.rankmix.alpha: [0.5, 1]}
    select: validation
  - name: Slot-MIL + SubMix
    model: slot-mil
    augment: {subsample: true, slot_mixup: {alpha: 0.5, late: 0.2}}
