# CAMELYON-17 as in the paper's Table 4: train on three hospitals, test on the other two.
name: camelyon17
published: camelyon17/resnet18
obtain: >
  To use it, get the slides and stages.csv from camelyon17.grand-challenge.org, and put that table
  and one feature file per slide in data/camelyon17/ (see docs/cohorts.md; docs/slides.md makes the features).
features: ../../data/camelyon17
labels: ../../data/camelyon17/stage*.csv   # stage_labels.csv, which is now published as stages.csv
slides: ../../data/camelyon17/images   # these two are only for heatmaps
annotations: ../../data/camelyon17/annotations

# The official table has rows like `patient_047_node_2.tif,micro`, and one like `patient_047.zip,pN1mi` per patient.
columns: {slide: patient, label: stage, patient: case}
derive:
  kind: {from: patient, match: node}
  case: {from: patient, match: 'patient_\d+'}
  # Twenty patients per centre, in order.
  center: {from: patient, match: 'patient_0(\d)', map: {0: 0, 1: 0, 2: 1, 3: 1, 4: 2, 5: 2, 6: 3, 7: 3, 8: 4, 9: 4}}
where: {kind: [node]}
classes: {negative: [negative, itc], positive: [micro, macro]}
split:
  folds: 5
  test: {center: [2, 4]}   # UMCU and LPON
defaults: {epochs: 200, slots: 4, subsample: 0.2, pseudo_bags: 8}
