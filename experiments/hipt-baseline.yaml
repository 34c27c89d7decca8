# The top-instance baseline of HIPT (Chen et al., CVPR 2022), for their features and splits. See docs/validation.md.
train: {epochs: 20, lr: 2.0e-4, lr_min: 2.0e-4, weight_decay: 1.0e-5, balance: sampling, select: loss, best_epochs: 1}
table: {costs: false}
methods:
  - {name: Top instance, model: top-instance}
