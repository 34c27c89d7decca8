# Every augmentation, at its defaults, on ABMIL and on Slot-MIL. The subsampling rate is the cohort's.
dataset: camelyon16
fallback: ucsb-breast
table: {costs: false, rules: [Slot-MIL]}
methods:
  - {name: ABMIL, model: abmil}
  - {name: ABMIL + Sub, model: abmil, augment: {subsample: true}}
  - {name: ABMIL + Slot-Mixup, model: abmil, augment: {slot_mixup: true}}
  - {name: ABMIL + SubMix, model: abmil, augment: {subsample: true, slot_mixup: true}}
  - {name: ABMIL + RankMix, model: abmil, augment: {rankmix: true}}
  - {name: ABMIL + ReMix, model: abmil, augment: {remix: true}}
  - {name: ABMIL + MIXUP-MIL, model: abmil, augment: {mixup_mil: true}}
  - {name: ABMIL + PseMix, model: abmil, augment: {psemix: true}}
  - {name: Slot-MIL, model: slot-mil}
  - {name: Slot-MIL + Sub, model: slot-mil, augment: {subsample: true}}
  - {name: Slot-MIL + Slot-Mixup, model: slot-mil, augment: {slot_mixup: true}}
  - {name: Slot-MIL + SubMix, model: slot-mil, augment: {subsample: true, slot_mixup: true}}
  - {name: Slot-MIL + RankMix, model: slot-mil, augment: {rankmix: true}}
  - {name: Slot-MIL + ReMix, model: slot-mil, augment: {remix: true}}
  - {name: Slot-MIL + MIXUP-MIL, model: slot-mil, augment: {mixup_mil: true}}
  - {name: Slot-MIL + PseMix, model: slot-mil, augment: {psemix: true}}
