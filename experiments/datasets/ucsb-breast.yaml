# Real features of 58 breast tissue images, bundled with milbench. Credit and terms: ucsb-breast/NOTICE.md.
name: ucsb-breast
note: >
  Demonstration cohort: 58 small tissue images show the tool working and cannot rank methods.
  These are not the paper's data or results.
features: ucsb-breast/features
labels: ucsb-breast/labels.csv
classes: {benign: [0], malignant: [1]}
standardize: true   # the features are unscaled, and reach 10,823
width: 128
defaults: {epochs: 200, slots: 4, subsample: 0.2, pseudo_bags: 8}   # those of the paper's Table 4
