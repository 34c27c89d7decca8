# Every built-in model under the paper's protocol, without augmentation.
dataset: camelyon16
fallback: ucsb-breast
reference: ABMIL
methods:
  - {name: Meanpool, model: mean}
  - {name: Maxpool, model: max}
  - {name: Top instance, model: top-instance}
  - {name: Ungated ABMIL, model: abmil-ungated}
  - {name: ABMIL, model: abmil}
  - {name: CLAM-SB, model: clam-sb}
  - {name: CLAM-MB, model: clam-mb}
  - {name: DSMIL, model: dsmil}
  - {name: TransMIL, model: transmil}
  - {name: DTFD-MIL, model: dtfd}
  - {name: ILRA, model: ilra}
  - {name: ACMIL, model: acmil}
  - {name: Slot-MIL, model: slot-mil}
